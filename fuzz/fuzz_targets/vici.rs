//! Every element of a VICI message that decodes can be read, also as a listed SA.

#![no_main]

use neutron_ovn_vpn_agent::drivers::{
    fuzz,
    strongswan::vici::{Message, Section},
};

/// Each element takes at least three bytes.
fn count(section: Section) -> usize {
    for name in section.names().take(64) {
        let _ = (section.text(&name), section.list(&name).count(), section.section(&name));
    }
    section.names().count() + section.sections().map(|(_, inner)| count(inner)).sum::<usize>()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(message) = Message::decode(bytes.to_vec().into()) else { return };
    let elements = count(message.root());
    assert!(elements * 3 <= bytes.len() && (elements > 0 || bytes.is_empty()));
    fuzz::listed_sa(message);
});
