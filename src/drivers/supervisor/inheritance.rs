//! Whose an inherited SA is, when it gives way to its successor, and when it ends. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use ipnet::IpNet;

use crate::{
    drivers::{
        names,
        selection::{PATIENCE_WITHOUT_DPD, Selection},
        state::{Algorithms, Child, Definition, State},
    },
    model::{
        ConnectionId, DpdAction, Job, Order, PeerAddress, Settings, Successor, Tunnel, Wanted, is_any_peer,
    },
    namespace::{InheritedSa, Retirement, SaId, SettingsDigests},
};

/// A peer installs a new SA within this time of our doing so.
const SETTLING: Duration = Duration::from_secs(1);
/// A peer that sends through the successor has left the inherited SA if that has been quiet for this long.
const QUIET: Duration = Duration::from_secs(2);
/// This stands for settings that are known only to differ from the wanted ones.
const OUTDATED: u32 = 0;

#[derive(Default)]
pub struct Inheritance {
    sas: BTreeMap<SaId, Known>,
    /// When each child of the present daemon was first listed.
    children: BTreeMap<u64, Instant>,
    /// The connections whose last attempt has failed to authenticate.
    refused: BTreeSet<ConnectionId>,
    next_look: Option<Instant>,
}

struct Known {
    sa: InheritedSa,
    owner: ConnectionId,
    /// The kernel had a note of the settings that it was made from. 0.1.0 made none.
    is_verified: bool,
    /// When it was last seen to receive, or else first seen.
    heard: Instant,
    /// The peer has been heard within the DPD timeout.
    is_alive: bool,
}

/// Returns what the kernel is to note of the SAs that the daemon has and makes from now on.
pub fn digests(job: &Job, selection: &Selection) -> BTreeMap<u32, Option<u32>> {
    let entry = |(&id, wanted): (&ConnectionId, &Wanted)| {
        let digest = match (wanted, selection.running.get(&id)) {
            (Wanted::Run(_), Some(running)) if running.is_outdated => Some(OUTDATED),
            (Wanted::Run(tunnel), Some(_)) => Some(names::kernel_digest(id, tunnel)),
            _ => None,
        };
        (names::kernel_key(id), digest)
    };
    job.wanted.iter().map(entry).collect()
}

/// Finds the enabled connection whose present settings would make this SA.
fn owner<'a>(
    sa: &InheritedSa,
    job: &'a Job,
    digests: &SettingsDigests,
) -> Option<(ConnectionId, &'a Settings)> {
    let (local, remote): (Vec<_>, Vec<_>) = sa.pairs.iter().copied().unzip();
    let fitting = job.wanted.iter().filter_map(|(&id, wanted)| {
        // A peer's name may not have been looked up yet.
        let settings = match wanted {
            Wanted::Run(tunnel) => &tunnel.settings,
            Wanted::Keep => job.router.connections.get(&id)?.settings.as_ref().ok()?,
        };
        let fixed_peer = match settings.peer {
            PeerAddress::Address(address) => Some(address).filter(|&address| !is_any_peer(address)),
            PeerAddress::Name(_) => None,
        };
        let joined = settings.subnets.with_halves_joined();
        let digest = || {
            let tunnel = Tunnel { settings: settings.clone(), local: sa.local, peer: sa.id.peer };
            names::kernel_digest(id, &tunnel)
        };
        let fits = fixed_peer.is_none_or(|peer| peer == sa.id.peer)
            && settings.external.facing(sa.id.peer) == Some(sa.local)
            && joined.as_ref().unwrap_or(&settings.subnets).enclose(&local, &remote)
            && (digests.is_empty() || digests.get(&names::kernel_key(id)) == Some(&digest()));
        fits.then_some((fixed_peer.is_none(), id, &**settings))
    });
    fitting.min_by_key(|&(is_loose, ..)| is_loose).map(|(_, id, settings)| (id, settings))
}

impl Inheritance {
    pub fn is_empty(&self) -> bool {
        self.sas.is_empty()
    }

    /// Returns whether that ends an SA.
    pub fn failed_to_authenticate(&mut self, id: ConnectionId) -> bool {
        self.sas.values().any(|known| known.owner == id && !known.is_verified) && self.refused.insert(id)
    }

    /// Takes in the kernel's list, and returns what to do. Afterwards it knows the SAs as if that were done.
    pub fn settle(
        &mut self,
        listed: Vec<InheritedSa>,
        digests: &SettingsDigests,
        job: &Job,
        state: &State,
        now: Instant,
    ) -> Retirement {
        let first_seen = |child: &Child| (child.id, self.children.get(&child.id).copied().unwrap_or(now));
        self.children = state.children.iter().map(first_seen).collect();
        self.next_look = None;
        let (before, mut retirement) = (std::mem::take(&mut self.sas), Retirement::default());
        for sa in listed {
            let id = sa.id;
            let Some((owner, settings)) = owner(&sa, job, digests) else {
                retirement.ended.insert(id);
                continue;
            };
            let old = before.get(&id);
            let heard = old.filter(|old| old.sa.bytes_in == sa.bytes_in).map_or(now, |old| old.heard);
            let is_verified = old.map_or(!digests.is_empty(), |old| old.is_verified);
            let mut known = Known { sa, owner, is_verified, heard, is_alive: true };
            retirement
                .replaced
                .extend(self.give_way(&mut known, state, now).into_iter().map(|pair| (id, pair)));
            let is_revoked = job.orders.contains(&(owner, Order::Close))
                || (!is_verified && self.refused.contains(&owner));
            match self.end_of(&mut known, settings, state, now).filter(|&end| !is_revoked && now < end) {
                Some(end) => {
                    self.look_at(end);
                    self.sas.insert(id, known);
                }
                None => {
                    retirement.ended.insert(id);
                }
            }
        }
        retirement
    }

    /// Returns the pairs whose successor the peer has too.
    fn give_way(&mut self, known: &mut Known, state: &State, now: Instant) -> Vec<(IpNet, IpNet)> {
        let mut replaced = Vec::new();
        for child in state.children_of(known.owner) {
            // An IKEv2 responder installs a child before it answers.
            let is_proven = child.bytes_in > 0
                || (!child.is_v1 && state.ike(child.ike).is_some_and(|ike| !ike.is_responder));
            let settled = self.children[&child.id] + SETTLING;
            if is_proven || settled <= now {
                replaced.extend(known.sa.sending.extract_if(.., |pair| child.definition.covers(*pair)));
            } else {
                self.look_at(settled);
            }
        }
        replaced
    }

    /// Returns when the SA ends unless it receives more, or `None` if the kernel has ended it.
    fn end_of(
        &mut self,
        known: &mut Known,
        settings: &Settings,
        state: &State,
        now: Instant,
    ) -> Option<Instant> {
        let lifetime = Duration::from_secs(settings.ipsec.lifetime.seconds().into());
        let expiry = now + lifetime.saturating_sub(known.sa.age?);
        let has_dpd = settings.dpd.action != DpdAction::Disabled;
        let timeout =
            if has_dpd { Duration::from_secs(settings.dpd.timeout.into()) } else { PATIENCE_WITHOUT_DPD };
        if !known.sa.sending.is_empty() {
            // Nothing can ask whether the peer still has it, so only its packets tell. It stays all the same.
            known.is_alive = !has_dpd || now < known.heard + timeout;
            if has_dpd && known.is_alive {
                self.look_at(known.heard + timeout);
            }
            return Some(expiry);
        }
        let is_successor = |child: &&Child| known.sa.pairs.iter().any(|&pair| child.definition.covers(pair));
        let has_moved = state.children_of(known.owner).filter(is_successor).any(|child| child.bytes_in > 0);
        if !has_moved && now < known.heard + QUIET {
            self.look_at(known.heard + QUIET);
        }
        Some(expiry.min(known.heard + if has_moved { QUIET } else { timeout }))
    }

    fn look_at(&mut self, at: Instant) {
        self.next_look = Some(self.next_look.map_or(at, |other| other.min(at)));
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.next_look
    }

    fn carriers(&self) -> impl Iterator<Item = &Known> {
        self.sas.values().filter(|known| known.is_alive && !known.sa.sending.is_empty())
    }

    /// Returns the orders that may end SAs. A retry ends none while an inherited SA carries the connection: the peer
    /// may have moved that SA to the new IKE SA, and would delete both.
    pub fn destructive(&self, orders: &[(ConnectionId, Order)]) -> Vec<(ConnectionId, Order)> {
        let is_carried = |id| self.carriers().any(|known| known.owner == id);
        orders.iter().copied().filter(|&(id, order)| order == Order::Close || !is_carried(id)).collect()
    }

    /// Returns the connections that depend on an inherited SA.
    pub fn dependents(&self, job: &Job) -> BTreeMap<ConnectionId, Successor> {
        let successor = |id| match job.wanted.get(&id) {
            Some(Wanted::Run(tunnel)) if !tunnel.initiates() => Successor::AwaitsPeer,
            _ => Successor::Negotiating,
        };
        self.carriers().map(|known| (known.owner, successor(known.owner))).collect()
    }

    /// Returns the SAs that carry traffic as if they were the daemon's, for whoever only sums up.
    pub fn as_children(&self) -> impl Iterator<Item = Child> {
        self.carriers().map(|Known { sa, owner, .. }| {
            let (local, remote): (BTreeSet<_>, BTreeSet<_>) = sa.sending.iter().copied().unzip();
            let text = |text: &str| Algorithms { text: text.into(), ..Algorithms::default() };
            Child {
                definition: Definition::new(owner.to_string(), Vec::from_iter(local), Vec::from_iter(remote)),
                peer: Some(sa.id.peer),
                is_inherited: true,
                ike_algorithms: text("none"),
                algorithms: text(&sa.algorithms),
                nat_traversal: sa.nat_traversal,
                bytes_in: sa.bytes_in,
                bytes_out: sa.bytes_out,
                ..Child::default()
            }
        })
    }
}
