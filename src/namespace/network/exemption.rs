//! The nftables rules that keep the L3 agent's NAT from IPsec. No I/O.
//!
//! The L3 agent deletes and moves foreign iptables rules, and leaves other tables alone.

use super::boundary::{self, Boundary};

/// Tunnelled flows are tracked in this zone, so that one which began earlier does not find its old translation.
const ZONE: u16 = 0x7670;

/// Returns the one chain that sets the zone, which a reload in place leaves alone.
pub fn zone_chain() -> String {
    format!("    chain into_zone {{\n        ct zone set {ZONE}\n    }}\n")
}

/// `own` matches the packets from each of the router's external addresses.
///
/// `accept` would only pass a packet on to the L3 agent's chain. A translation to the same address ends the search.
pub fn rules(boundary: &Boundary, own: &[String]) -> String {
    let zones = boundary.tunnelled("goto into_zone", "goto into_zone");
    let ike = boundary::rules(own, "udp sport { 500, 4500 } goto unchanged");
    let clear_out = boundary.clear_out("drop");
    // An ICMP error has the zone of the packet that it quotes. `icmpv6` needs no /etc/protocols, as `ipv6-icmp` would.
    format!(
        r#"    chain zones {{
{zones}    }}
    chain zone_forwarded {{
        type filter hook prerouting priority raw + 10; policy accept;
        jump zones
    }}
    chain zone_own {{
        type filter hook output priority raw + 10; policy accept;
        jump zones
    }}
    chain unchanged {{
        meta nfproto ipv4 snat ip to ip saddr
    }}
    chain exemption {{
        type nat hook postrouting priority srcnat - 1; policy accept;
        ct zone {ZONE} goto unchanged
{ike}    }}
    chain output {{
        type filter hook output priority filter; policy accept;
{clear_out}        ct zone {ZONE} oifname "qg-*" meta l4proto {{ icmp, icmpv6 }} rt ipsec missing drop
    }}
"#
    )
}
