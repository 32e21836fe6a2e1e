//! The probe against modelled guests, in simulated time. The lab runs the same scenario files
//! against the real kernel, which keeps the model honest.

mod boot_rom;
mod conflicts;
mod guest;
mod hazards;
mod ipv6;
mod network;
mod scenarios;
mod topology;
mod waiting;
