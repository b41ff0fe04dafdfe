//! What a daemon logs, of which a peer chooses parts.

#![no_main]

use neutron_ovn_vpn_agent::drivers::fuzz;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::daemon_log(&String::from_utf8_lossy(bytes)));
