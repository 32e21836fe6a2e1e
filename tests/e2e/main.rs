//! End-to-end tests, a module for each topic. `pvelink_tests` says how they are written.

mod acceptance;
mod access;
mod as_code;
mod awx;
mod cluster;
mod configs;
mod conflicts;
mod external;
mod faults;
mod harm;
mod hearsay;
mod hosts;
mod ip;
mod ipv6;
mod lone_guest;
mod provider;
mod qemu;
mod scenarios;
mod snippets;
mod ssh;
mod templates;
mod terminal;
mod the_api;
mod the_lab;
mod vm;
mod waiting;
