//! An identity as a tenant types it.

#![no_main]

use neutron_ovn_vpn_agent::drivers::fuzz;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::identity(&String::from_utf8_lossy(bytes)));
