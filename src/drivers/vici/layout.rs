//! How a router's connections are arranged inside charon. No I/O.
//!
//! Connections with the same IKE settings share one VICI connection, with a child each: a responder picks
//! the connection by identity before it hears which subnets are wanted.

use std::collections::BTreeMap;

use crate::{
    drivers::{
        algorithms::MAX_PAIRS,
        selection::{Running, Spelling},
        spelling::Spelled,
        state::Definition,
    },
    model::{ConnectionId, IkeVersion},
};

#[derive(Default)]
pub struct Layout<'a> {
    /// The key is the name of the VICI connection.
    pub peers: BTreeMap<String, Vec<Member<'a>>>,
    /// This charon and its kernel can make an SA for each CPU.
    pub has_per_cpu_sas: bool,
}

#[derive(Clone)]
pub struct Member<'a> {
    pub id: ConnectionId,
    pub running: &'a Running,
    /// Under the spelling that is not in use, the connection only responds.
    pub spelling: Spelling,
    /// This child has all subnets. IKEv1 has no way to offer several at once.
    pub combined: Option<Definition>,
    /// These children have one pair of subnets each.
    pub pairs: Vec<Definition>,
}

impl Member<'_> {
    /// Returns our identity and the peer's.
    pub fn identities(&self) -> [Spelled<'_>; 2] {
        self.running.identities(self.spelling)
    }

    pub fn is_in_use(&self) -> bool {
        self.spelling == self.running.spelling
    }
}

impl<'a> Layout<'a> {
    pub fn add(&mut self, id: ConnectionId, running: &'a Running) {
        let (tunnel, name) = (&running.tunnel, &running.child_name);
        let (subnets, is_v1) = (&tunnel.settings.subnets, tunnel.settings.ike.version == IkeVersion::V1);
        let has_pairs = (is_v1 || running.workarounds.split_narrowed_selectors)
            && (2..=MAX_PAIRS).contains(&subnets.pair_count());
        let pair = |(n, (local, peer))| Definition::new(format!("{name}_{n}"), vec![local], vec![peer]);
        let pairs = if has_pairs { subnets.pairs().enumerate().map(pair).collect() } else { Vec::new() };
        let combined = (!(has_pairs && is_v1))
            .then(|| Definition::new(name, subnets.local().into(), subnets.peer().into()));
        // A responder can tell the two spellings apart only by the peer's identity.
        let other = running.other_spelling().filter(|_| running.sent.peer.is_some());
        for spelling in other.into_iter().chain([running.spelling]) {
            let member = Member { id, running, spelling, combined: combined.clone(), pairs: pairs.clone() };
            self.peers.entry(running.ike_name_for(spelling)).or_default().push(member);
        }
    }

    pub fn remove(&mut self, id: ConnectionId) {
        self.peers.retain(|_, members| {
            members.retain(|member| member.id != id);
            !members.is_empty()
        });
    }

    /// Each member comes with the name of its VICI connection.
    pub fn members(&self) -> impl Iterator<Item = (&str, &Member<'a>)> {
        self.peers
            .iter()
            .flat_map(|(name, members)| members.iter().map(move |member| (name.as_str(), member)))
    }

    pub fn into_definitions(self) -> Vec<Definition> {
        let members = self.peers.into_values().flatten().filter(Member::is_in_use);
        members.flat_map(|member| member.combined.into_iter().chain(member.pairs)).collect()
    }
}
