//! How a router's connections are arranged inside charon. No I/O.
//!
//! Connections with the same IKE settings share one VICI connection, with a child each: a responder picks
//! the connection by identity before it hears which subnets are wanted.

use std::collections::BTreeMap;

use crate::{
    drivers::{algorithms::MAX_PAIRS, selection::Running, state::Definition},
    model::{ConnectionId, IkeVersion, Tunnel},
};

#[derive(Default)]
pub struct Layout<'a> {
    /// The key is the name of the VICI connection.
    pub peers: BTreeMap<&'a str, Vec<Member<'a>>>,
}

pub struct Member<'a> {
    pub id: ConnectionId,
    pub tunnel: &'a Tunnel,
    /// This child has all subnets. IKEv1 has no way to offer several at once.
    pub combined: Option<Definition>,
    /// These children have one pair of subnets each.
    pub pairs: Vec<Definition>,
}

impl<'a> Layout<'a> {
    pub fn add(&mut self, id: ConnectionId, running: &'a Running, split_narrowed_selectors: bool) {
        let (tunnel, name) = (&running.tunnel, &running.child_name);
        let (subnets, is_v1) = (&tunnel.settings.subnets, tunnel.settings.ike.version == IkeVersion::V1);
        let has_pairs =
            (is_v1 || split_narrowed_selectors) && (2..=MAX_PAIRS).contains(&subnets.pair_count());
        let pair = |(n, (local, peer))| Definition::new(format!("{name}_{n}"), vec![local], vec![peer]);
        let pairs = if has_pairs { subnets.pairs().enumerate().map(pair).collect() } else { Vec::new() };
        let combined = (!(has_pairs && is_v1))
            .then(|| Definition::new(name, subnets.local().into(), subnets.peer().into()));
        self.peers.entry(&running.ike_name).or_default().push(Member { id, tunnel, combined, pairs });
    }

    /// Each member comes with the name of its VICI connection.
    pub fn members(&self) -> impl Iterator<Item = (&str, &Member<'a>)> {
        self.peers.iter().flat_map(|(&name, members)| members.iter().map(move |member| (name, member)))
    }

    pub fn into_definitions(self) -> Vec<Definition> {
        let members = self.peers.into_values().flatten();
        members.flat_map(|member| member.combined.into_iter().chain(member.pairs)).collect()
    }
}
