//! The end-to-end tests, with one module for each topic. The crate `pvelink_tests` shows how to
//! write one.

mod acceptance;
mod access;
mod api_addresses;
mod as_code;
mod awx;
mod boot;
mod cluster;
mod configs;
mod conflicts;
mod crowded_segment;
mod external;
mod faults;
mod guest_state;
mod hosts;
mod interface;
mod ip;
mod ipv6;
mod lab_api;
mod lab_self_test;
mod lone_guest;
mod no_harm;
mod output;
mod provider;
mod proxy;
mod qemu;
mod readme;
mod scenarios;
mod security;
mod snippets;
mod ssh;
mod stand_in;
mod templates;
mod terminal;
mod vm;
mod waiting;
