//! The stand-in, tested on loopback.

mod access;
mod client;
mod compare;
mod faults;
mod guests;
mod lifecycle;
mod replay;
mod scenes;
mod schema;
mod tools;
mod transfers;
mod wire;
