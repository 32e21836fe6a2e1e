//! The client against scripted replies: the cases that a healthy Proxmox does not produce on demand.

mod calls;
mod login;
mod proxy;
mod replies;
mod server;
mod trust;
