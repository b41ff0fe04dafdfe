//! What a daemon prints of its SAs.

#![no_main]

use neutron_ovn_vpn_agent::drivers::fuzz;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::daemon_status(&String::from_utf8_lossy(bytes)));
