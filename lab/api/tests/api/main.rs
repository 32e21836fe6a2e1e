//! Tests the stand-in API on loopback.

mod access;
mod client;
mod compare;
mod faults;
mod guests;
mod http;
mod lifecycle;
mod recorded_files;
mod replay;
mod replay_setup;
mod schema;
mod tools;
