//! A VICI message that decodes encodes to the same bytes again.

#![no_main]

use neutron_ovn_vpn_agent::drivers::strongswan::vici::Message;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(message) = Message::decode(bytes) else { return };
    let mut encoded = Vec::new();
    message.encode(&mut encoded).unwrap();
    assert_eq!(encoded, bytes);
});
