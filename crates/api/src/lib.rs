//! A client for the Proxmox VE HTTP API: login, TLS, failover between nodes, typed errors, tasks,
//! and retries where they are safe.
//!
//! It does not decide what to change, and does not know where its settings come from.
//!
//! Start at [`Client`], which has a method for each thing that pvelink reads, and [`Call`], which
//! is any other request.

pub mod access;
mod auth;
mod call;
mod client;
mod cluster;
mod container;
mod dead_nodes;
mod detour;
mod error;
mod failover;
mod guests;
mod ha;
pub mod http;
mod id;
mod loose;
mod origin;
mod shell;
mod storage;
mod task;
mod tls;
mod upload;
mod vm;
mod web;

pub use auth::{Credentials, Login, Token};
pub use call::Call;
pub use client::Client;
pub use cluster::{Certificate, Node, Pool, Storage, Version};
pub use container::ContainerPath;
pub use detour::{Detour, ExtraHeaders, Proxy};
pub use error::{Cause, Error, Refusal, TaskFailure};
pub use failover::first_to_succeed;
pub use guests::{Agent, Allocation, Interface, Listed};
pub use ha::{Ha, HaGroup};
pub use id::{BadId, TokenId, Upid, UserId};
pub use origin::{ApiUrl, BadUrl, Origin};
pub use storage::{Checksum, FilePath};
pub use task::Finished;
pub use tls::{BadCertificate, Ca, Distrust, Fingerprint, Identity, Trust, Untrusted};
pub use upload::Upload;
pub use vm::{Keys, VmConfig, VmPath, VmStatus};
pub use web::{Download, NotStarted, Url};
