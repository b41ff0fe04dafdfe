//! Additions to the firewall, each of which needs a further kernel module.

use std::fmt::Write;

use ipnet::IpNet;

use super::firewall::{family, set};
use crate::{
    model::{Discard, Tunnel, is_any_peer},
    namespace::xfrm::{MARKS, nat_port, replies},
};

/// These mark the replies of redundant connections for the policies of `xfrm::replies`.
pub fn replies<'a>(redundant: impl Iterator<Item = &'a Tunnel>) -> String {
    let rule = |tunnel: &Tunnel| {
        let (subnets, gateway, mark) = (&tunnel.settings.subnets, tunnel.peer, replies::mark(tunnel));
        let (ip, local, peer) = (family(subnets), set(subnets.local()), set(subnets.peer()));
        let outer = if gateway.is_ipv6() { "ip6" } else { "ip" };
        format!(
            "        {ip} saddr {peer} {ip} daddr {local} ipsec in {outer} saddr {gateway} meta mark set {mark}\n"
        )
    };
    let rules: String = redundant.filter(|tunnel| !is_any_peer(tunnel.peer)).map(rule).collect();
    if rules.is_empty() {
        return rules;
    }
    // Open vSwitch would keep the mark, and OVN's router policies can match on one.
    format!(
        r#"table inet neutron_vpn {{
    chain replies {{
        type filter hook prerouting priority mangle; policy accept;
{rules}    }}
    chain unmark {{
        type filter hook forward priority mangle; policy accept;
        meta mark & 0xffffff00 == {} meta mark set 0
    }}
}}
"#,
        MARKS
    )
}

/// These keep a flood of IKE from the daemon, and so its log from the agent.
///
/// The peers share one allowance and all other addresses a smaller one, so a flood needs a peer's address to hinder it.
pub fn floods(tunnels: &[Tunnel]) -> String {
    let mut of_peers = String::new();
    for (ip, is_ipv6) in [("ip", false), ("ip6", true)] {
        let peers = tunnels.iter().map(|tunnel| tunnel.peer).filter(|peer| peer.is_ipv6() == is_ipv6);
        let peers: Vec<_> = peers.map(IpNet::from).collect();
        if !peers.is_empty() {
            let _ = writeln!(of_peers, "        {ip} saddr {} goto ike_of_peers", set(&peers));
        }
    }
    let counter = Discard::IkeFlood;
    // On port 4500, IKE has four zero bytes where ESP has its SPI.
    format!(
        r#"table inet neutron_vpn {{
    counter {counter} {{}}
    chain ike_of_peers {{
        limit rate over 1000/second burst 4000 packets counter name "{counter}" drop
    }}
    chain ike {{
{of_peers}        limit rate over 100/second burst 400 packets counter name "{counter}" drop
    }}
    chain input {{
        type filter hook input priority filter; policy accept;
        udp dport 500 goto ike
        udp dport 4500 @th,64,32 0 goto ike
    }}
}}
"#
    )
}

/// These steer ESP in UDP to the socket of `xfrm::nat_port`. Without that socket they do nothing.
pub fn esp_in_udp() -> String {
    let [ipv4, ipv6] = nat_port::ADDRESSES;
    format!(
        r#"table inet neutron_vpn {{
    chain esp_in_udp {{
        type filter hook prerouting priority mangle; policy accept;
        udp dport 4500 @th,64,32 != 0 iifname "vg*" meta ipsec missing jump to_holder
    }}
    chain to_holder {{
        meta nfproto ipv4 meta l4proto udp tproxy ip to {ipv4}
        meta nfproto ipv6 meta l4proto udp tproxy ip6 to {ipv6}
    }}
}}
"#
    )
}
