//! End-to-end tests, a module for each topic. `pvelink_tests` says how they are written.

mod scenarios;
mod the_lab;
