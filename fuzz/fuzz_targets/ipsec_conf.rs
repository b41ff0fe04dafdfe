//! The files that a daemon runs from, which another program may have written.

#![no_main]

use neutron_ovn_vpn_agent::drivers::fuzz;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::ipsec_conf(&String::from_utf8_lossy(bytes)));
