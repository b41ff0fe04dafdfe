//! Additions to the firewall, each of which needs a further kernel module.

use std::fmt::Write;

use ipnet::IpNet;

use super::{
    boundary::{self, Boundary, address_family, family, set},
    counting,
};
use crate::{
    model::{Discard, Job, Profile, Tunnel, is_any_peer},
    namespace::xfrm::{MARKS, nat_port, replies},
};

/// Each part can be loaded without those after it.
pub struct Optional {
    /// These belong in the firewall's table.
    pub chains: [String; 3],
    pub scripts: [String; 2],
}

/// `arrival` matches the packets that are for the daemon.
pub fn all(job: &Job, boundary: &Boundary, arrival: &[String]) -> Optional {
    let profile = if matches!(boundary, Boundary::Everything) { Profile::Ovn } else { Profile::L3 };
    let redundant = job.redundant().into_iter().map(|(_, tunnel)| tunnel);
    Optional {
        chains: [floods(&job.tunnels()), esp_in_udp(arrival), replies(redundant, profile)],
        scripts: counting::rules(job, boundary),
    }
}

/// These mark the replies of redundant connections for the policies of `xfrm::replies`.
fn replies<'a>(redundant: impl Iterator<Item = &'a Tunnel>, profile: Profile) -> String {
    let mask = replies::mask(profile);
    let kept = if mask == u32::MAX { "0".into() } else { format!("meta mark & {}", !mask) };
    let rule = |tunnel: &Tunnel| {
        let (subnets, gateway, mark) = (&tunnel.settings.subnets, tunnel.peer, replies::mark(tunnel) & mask);
        let (ip, local, peer) = (family(subnets), set(subnets.local()), set(subnets.peer()));
        let outer = address_family(gateway);
        format!(
            "        {ip} saddr {peer} {ip} daddr {local} ipsec in {outer} saddr {gateway} meta mark set {kept} | {mark}\n"
        )
    };
    let rules: String = redundant.filter(|tunnel| !is_any_peer(tunnel.peer)).map(rule).collect();
    if rules.is_empty() {
        return rules;
    }
    // The L3 agent sets its own marks at `mangle`. Open vSwitch would keep ours, and OVN's policies can match on one.
    format!(
        r#"    chain replies {{
        type filter hook prerouting priority mangle + 10; policy accept;
{rules}    }}
    chain unmark {{
        type filter hook forward priority mangle; policy accept;
        meta mark & {} == {} meta mark set {kept}
    }}
"#,
        mask & !0xff,
        MARKS & mask
    )
}

/// These keep a flood of IKE from the daemon, and so its log from the agent.
///
/// The peers share one allowance and all other addresses a smaller one, so a flood needs a peer's address to hinder it.
fn floods(tunnels: &[Tunnel]) -> String {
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
        r#"    counter {counter} {{}}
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
"#
    )
}

/// These steer ESP in UDP to the socket of `xfrm::nat_port`. Without that socket they do nothing.
fn esp_in_udp(arrival: &[String]) -> String {
    // Nearly every packet fails at the port, so that is tested first.
    let conditions: Vec<_> = arrival.iter().map(|condition| format!("udp dport 4500 {condition}")).collect();
    let steering = boundary::rules(&conditions, "@th,64,32 != 0 meta ipsec missing jump to_holder");
    let [ipv4, ipv6] = nat_port::ADDRESSES;
    format!(
        r#"    chain esp_in_udp {{
        type filter hook prerouting priority mangle; policy accept;
{steering}    }}
    chain to_holder {{
        meta nfproto ipv4 meta l4proto udp tproxy ip to {ipv4}
        meta nfproto ipv6 meta l4proto udp tproxy ip6 to {ipv6}
    }}
"#
    )
}
