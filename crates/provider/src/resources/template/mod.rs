//! The resource `proxmox_template`: one template, with a copy on each of several nodes.

mod copies;
mod resource;
mod table;

pub use copies::TemplateResource;
