//! The nftables rules that keep clear text off the external port and clamp TCP's segment size.

use std::{collections::BTreeMap, fmt::Write, io, path::Path};

use anyhow::{Context, Result};
use rtnetlink::sys::protocols::NETLINK_NETFILTER;
use sha2::{Digest, Sha256};

use super::{
    boundary::{Boundary, family, set},
    counters, mtu,
    optional_rules::Optional,
};
use crate::{
    model::{Router, Subnets, Tunnel},
    namespace::{netlink, netns::Namespace, nft, packet_queue},
};

const NFT_MSG_GETGEN: u16 = 10 << 8 | 16;

/// Declaring the table first makes deleting it succeed. nft applies a whole script or nothing.
pub const REMOVAL: &str = "table inet neutron_vpn\ndelete table inet neutron_vpn\n";

/// The chains of the table.
pub struct Rules {
    /// These are the same for every router and never change.
    pub lasting: String,
    pub changing: String,
    /// These need further kernel modules, and no tunnel stays down for lack of those.
    pub optional: Optional,
}

/// Returns chains of the table. Only numbers and addresses enter the text.
pub fn rules(tunnels: &[Tunnel], boundary: &Boundary, external_mtu: u32, internal_mtu: u32) -> String {
    let clamps = clamps(tunnels, external_mtu, internal_mtu);
    let (clear_out, clear_in) = (boundary.clear_out("drop"), boundary.clear_in("drop"));
    format!(
        r#"    chain clamp {{
{clamps}    }}
    chain forward {{
        type filter hook forward priority filter; policy accept;
{clear_out}{clear_in}        tcp flags & (syn | rst) == syn jump clamp
    }}
"#
    )
}

/// Connections with the same local subnets and segment size share their rules, since each SYN meets every rule.
fn clamps(tunnels: &[Tunnel], external_mtu: u32, internal_mtu: u32) -> String {
    let mut by_size: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for tunnel in tunnels {
        let mss = mtu::largest_segment(tunnel, external_mtu, internal_mtu);
        by_size.entry(mss).or_default().push(&tunnel.settings.subnets);
    }
    let rules = |(mss, subnets)| {
        let clamp = format!("tcp option maxseg size > {mss} tcp option maxseg size set {mss}");
        Boundary::of_pairs(subnets).tunnelled(&clamp, &clamp)
    };
    by_size.into_iter().map(rules).collect()
}

/// An ICMP error quotes the packet that caused it, and would go to the remote host in the clear.
/// `known` are the subnets of every connection, running or not.
///
/// There is one rule for each family, since each ESP packet that leaves meets every rule.
pub fn quoting_errors(known: &[Subnets]) -> String {
    let families = [
        ("ip", "icmp type { destination-unreachable, redirect, time-exceeded, parameter-problem }"),
        ("ip6", "icmpv6 type { destination-unreachable, packet-too-big, time-exceeded, parameter-problem }"),
    ];
    let mut rules = String::new();
    for (ip, errors) in families {
        let peers = known.iter().filter(|subnets| family(subnets) == ip).flat_map(Subnets::peer);
        let peers: Vec<_> = peers.copied().collect();
        if !peers.is_empty() {
            let peers = set(&peers);
            let _ =
                writeln!(rules, "        {errors} oifname \"vg*\" {ip} daddr {peers} rt ipsec missing drop");
        }
    }
    format!(
        r#"    chain output {{
        type filter hook output priority filter; policy accept;
{rules}    }}
"#
    )
}

/// nft clears half a megabyte for each mention of a table, so a script has all the chains in one.
fn table(chains: &str) -> String {
    format!("table inet neutron_vpn {{\n{chains}}}\n")
}

/// Returns a script that replaces the rules of these chains and deletes no chain. The kernel drops every packet that
/// is in a queue when a hook goes, and newer kernels also when a rule that sets a conntrack zone does.
fn in_place(chains: &str) -> String {
    let is_outline = |line: &&str| ["chain ", "type ", "}"].iter().any(|start| line.starts_with(start));
    let outline: Vec<_> = chains.lines().map(str::trim).filter(is_outline).collect();
    let names = outline.iter().filter_map(|line| line.strip_prefix("chain ")?.strip_suffix(" {"));
    let emptying: String = names.map(|name| format!("flush chain inet neutron_vpn {name}\n")).collect();
    table(&(outline.join("\n") + "\n")) + &emptying + &table(chains)
}

/// Runs nft only if the rules differ from those applied last, or someone has changed the rule set since.
///
/// A record holds a digest of the rules and the rule set's generation. `last` is the previous one, and a new one is
/// returned if nft has run.
pub async fn ensure(
    program: &Path,
    namespace: &Namespace,
    last: &str,
    Rules { lasting, changing, optional }: &Rules,
    router: &Router,
) -> Result<Option<String>> {
    let (chains, scripts) = (changing.clone() + &optional.chains.concat(), optional.scripts.concat());
    let anew = |chains: &str| REMOVAL.to_owned() + &table(&(lasting.clone() + chains));
    let digest = hex::encode(&Sha256::digest(anew(&chains) + &scripts)[..8]);
    let record = || {
        let generation = rule_set_generation().context("this kernel has no nftables")?;
        anyhow::Ok(format!("neutron_vpn 1 {digest} {generation}"))
    };
    if last == record()? {
        return Ok(None);
    }
    let load_all = async |first: String| nft::load(program, namespace, &(first + &scripts)).await.is_ok();
    // The rule set changes again when a queue is taken away, and the pass after that removes any other chain.
    let is_loaded =
        (packet_queue::is_any_open() && load_all(in_place(&chains)).await) || load_all(anew(&chains)).await;
    if !is_loaded {
        nft::load(program, namespace, &anew(changing)).await?;
        let tables = optional.chains.each_ref().map(|chains| table(chains));
        for part in tables.iter().chain(&optional.scripts) {
            if let Err(error) = nft::load(program, namespace, part).await {
                tracing::warn!("the firewall lacks an optional part: {error:#}");
            }
        }
    }
    // The kernel refuses to delete a counter in the same step as the rules that name it.
    if let Some(removal) = counters::removal_of_strays(router).ok().filter(|script| !script.is_empty())
        && let Err(error) = nft::load(program, namespace, &removal).await
    {
        tracing::warn!("cannot remove the counters of a deleted connection: {error:#}");
    }
    record().map(Some)
}

/// Returns a number that every change to the rule set of the calling thread's namespace increases.
fn rule_set_generation() -> io::Result<u32> {
    // The reply is an nfgenmsg and then the NFTA_GEN_ID attribute, each with four bytes of header.
    let reply = netlink::exchange(NETLINK_NETFILTER, NFT_MSG_GETGEN, 0, &[0; 4])?;
    netlink::field(&reply, netlink::HEADER + 8).map(u32::from_be_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        Settings,
        examples::{nets, settings, tunnel},
    };

    #[test]
    fn both_directions_are_clamped_and_overlaps_merged() {
        let mut settings = settings(1);
        settings.subnets = Subnets::new(nets("10.1.0.0/24"), nets("10.8.0.0/16 10.8.1.0/24")).unwrap();
        let rules = rules(&[tunnel(settings)], &Boundary::Everything, 1500, 1442);
        for direction in
            ["{ 10.1.0.0/24 } ip daddr { 10.8.0.0/16 }", "{ 10.8.0.0/16 } ip daddr { 10.1.0.0/24 }"]
        {
            assert!(
                rules.contains(&format!("ip saddr {direction} tcp option maxseg size > 1382 ")),
                "{rules}"
            );
        }
    }

    #[test]
    fn a_change_in_place_declares_each_chain_before_it_empties_it() {
        let script = in_place(&quoting_errors(&[settings(1).subnets]));
        let (before, after) = script.split_once("flush chain inet neutron_vpn output\n").unwrap();
        assert_eq!(
            before,
            table("chain output {\ntype filter hook output priority filter; policy accept;\n}\n")
        );
        assert_eq!(after.matches("rt ipsec missing drop").count(), 1);
    }

    #[test]
    fn further_connections_add_rules_only_for_another_segment_size() {
        let with = |number: u8, mtu| {
            let subnets = Subnets::new(nets("10.1.0.0/24"), nets(&format!("10.8.{number}.0/25"))).unwrap();
            tunnel(Settings { subnets, mtu, ..settings(1) })
        };
        let mut tunnels: Vec<_> = (0..200).map(|number| with(number, 1500)).collect();
        tunnels.push(with(200, 1000));
        let clamps = clamps(&tunnels, 1500, 1442);
        let sizes_for = |subnet| {
            let rules = clamps.lines().filter(|rule| rule.contains(subnet));
            Vec::from_iter(rules.filter_map(|rule| rule.rsplit(' ').next()))
        };
        assert_eq!(sizes_for("10.1.0.0/24").len(), 4);
        assert_eq!(sizes_for("10.8.199.0/25"), ["1382"; 2]);
        assert!(sizes_for("10.8.200.0/25").iter().all(|size| size.parse::<u32>().unwrap() < 1000));

        let known: Vec<_> = tunnels.iter().map(|tunnel| tunnel.settings.subnets.clone()).collect();
        let errors = quoting_errors(&known);
        assert_eq!((errors.matches(" drop").count(), errors.matches("/25").count()), (1, 201));
    }
}
