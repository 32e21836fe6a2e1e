//! The stand-in, tested on loopback.

mod access;
mod client;
mod compare;
mod faults;
mod guests;
mod replay;
mod scenes;
mod schema;
mod tools;
mod wire;
