//! charon's SAs, as `list-sas` gives them. No I/O.

use std::{borrow::Cow, net::IpAddr};

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};

use super::{
    algorithms::Suite,
    layout::Member,
    vici::{Message, Section},
};
use crate::model::{Established, Observed, selectors_cover};

#[derive(Clone, Debug, Default)]
pub struct IkeSa {
    pub id: u64,
    pub name: String,
    pub state: String,
    pub is_initiator: bool,
    pub peer: Option<IpAddr>,
    pub age: u64,
    pub nat_traversal: bool,
    /// It has asked the peer for a child, or is about to.
    pub awaits_child: bool,
    pub suite: Suite,
    pub children: Vec<ChildSa>,
}

#[derive(Clone, Debug, Default)]
pub struct ChildSa {
    pub id: u64,
    pub name: String,
    pub state: String,
    pub age: u64,
    /// The smaller of its two SPIs, on which both ends agree.
    pub spi: String,
    pub mode: String,
    pub suite: Suite,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub local: Vec<IpNet>,
    pub remote: Vec<IpNet>,
}

pub fn parse(listed: &[Message]) -> Vec<IkeSa> {
    let ike = |(name, sa): (Cow<str>, Section)| IkeSa {
        id: number(sa, "uniqueid"),
        name: name.into(),
        state: sa.text("state").into(),
        is_initiator: sa.text("initiator") == "yes",
        peer: sa.parsed("remote-host"),
        age: number(sa, "established"),
        nat_traversal: sa.text("nat-any") == "yes",
        awaits_child: sa
            .list("tasks-active")
            .chain(sa.list("tasks-queued"))
            .any(|task| task == "CHILD_CREATE" || task == "QUICK_MODE"),
        suite: suite(sa),
        children: sa
            .section("child-sas")
            .into_iter()
            .flat_map(Section::sections)
            .map(|(_, sa)| child(sa))
            .collect(),
    };
    listed.iter().map(Message::root).flat_map(Section::sections).map(ike).collect()
}

fn child(sa: Section) -> ChildSa {
    ChildSa {
        id: number(sa, "uniqueid"),
        name: sa.text("name").into(),
        state: sa.text("state").into(),
        age: number(sa, "install-time"),
        spi: sa.text("spi-in").min(sa.text("spi-out")).into(),
        mode: sa.text("mode").to_lowercase(),
        suite: suite(sa),
        bytes_in: number(sa, "bytes-in"),
        bytes_out: number(sa, "bytes-out"),
        local: sa.list("local-ts").flat_map(|text| selector(&text)).collect(),
        remote: sa.list("remote-ts").flat_map(|text| selector(&text)).collect(),
    }
}

fn number(sa: Section, name: &str) -> u64 {
    sa.parsed(name).unwrap_or(0)
}

fn suite(sa: Section) -> Suite {
    Suite {
        cipher: sa.text("encr-alg").into(),
        key_bits: sa.parsed("encr-keysize"),
        integrity: sa.text("integ-alg").into(),
        prf: sa.text("prf-alg").into(),
        group: sa.text("dh-group").into(),
    }
}

/// A peer may narrow a selector to a range, or to a protocol and port in brackets.
pub fn selector(text: &str) -> Vec<IpNet> {
    let addresses = text.split('[').next().unwrap_or(text);
    match addresses.split_once("..").map(|(first, last)| (first.parse(), last.parse())) {
        Some((Ok(IpAddr::V4(first)), Ok(IpAddr::V4(last)))) => {
            IpSubnets::from(Ipv4Subnets::new(first, last, 0)).collect()
        }
        Some((Ok(IpAddr::V6(first)), Ok(IpAddr::V6(last)))) => {
            IpSubnets::from(Ipv6Subnets::new(first, last, 0)).collect()
        }
        _ => addresses.parse().into_iter().collect(),
    }
}

impl IkeSa {
    pub fn is_half_open(&self) -> bool {
        matches!(self.state.as_str(), "CREATED" | "CONNECTING")
    }

    /// The children that carry traffic, also while they are being rekeyed.
    pub fn live_children(&self) -> impl Iterator<Item = &ChildSa> {
        let is_ending = matches!(self.state.as_str(), "DELETING" | "DESTROYING");
        let is_live =
            |child: &&ChildSa| matches!(child.state.as_str(), "INSTALLED" | "REKEYING" | "UPDATING");
        self.children.iter().filter(move |_| !is_ending).filter(is_live)
    }
}

pub fn live<'a>(sas: &'a [IkeSa], member: &'a Member) -> impl Iterator<Item = (&'a IkeSa, &'a ChildSa)> {
    sas.iter().flat_map(|ike| {
        ike.live_children().filter(|child| member.owns(&child.name)).map(move |child| (ike, child))
    })
}

/// The children of single pairs that no live SA makes needless.
pub fn missing_pairs(sas: &[IkeSa], member: &Member) -> Vec<(String, (IpNet, IpNet))> {
    let children: Vec<_> = live(sas, member).map(|(_, child)| child).collect();
    member
        .pair_children()
        .filter(|(_, pair)| !children.iter().any(|child| selectors_cover(&child.local, &child.remote, *pair)))
        .collect()
}

/// Sums up the live children of one connection.
pub fn summarise(children: &[(&IkeSa, &ChildSa)]) -> Option<Established> {
    let (ike, newest) = children.iter().min_by_key(|(_, child)| child.age)?;
    Some(Established {
        sa_count: children.len(),
        ike_algorithms: ike.suite.to_string(),
        ipsec_algorithms: newest.suite.to_string(),
        follows_policy: true,
        nat_traversal: ike.nat_traversal,
        bytes_in: children.iter().map(|(_, child)| child.bytes_in).sum(),
        bytes_out: children.iter().map(|(_, child)| child.bytes_out).sum(),
        missing_pairs: Vec::new(),
    })
}

pub fn observe(sas: &[IkeSa], member: &Member) -> Observed {
    let children: Vec<_> = live(sas, member).collect();
    let Some(established) = summarise(&children) else { return Observed::Down };
    let (policy, ipsec) = (&member.tunnel.settings.ike, &member.tunnel.settings.ipsec);
    let follows_policy = children.iter().all(|(ike, child)| {
        ike.suite.follows_ike(policy)
            && child.suite.follows_ipsec(ipsec, policy.version)
            && child.mode == ipsec.encapsulation.as_str()
    });
    let missing_pairs = missing_pairs(sas, member).into_iter().map(|(_, pair)| pair).collect();
    Observed::Up(Established { follows_policy, missing_pairs, ..established })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::nets;

    #[test]
    fn narrowed_selectors_are_understood() {
        assert_eq!(selector("10.1.0.0/24"), nets("10.1.0.0/24"));
        assert_eq!(selector("10.1.0.7/32[tcp/http]"), nets("10.1.0.7/32"));
        assert_eq!(selector("10.1.0.4..10.1.0.9"), nets("10.1.0.4/30 10.1.0.8/31"));
        assert_eq!(selector("dynamic"), []);
    }
}
