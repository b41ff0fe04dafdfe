//! Which pair of subnets to ask each peer for next. No I/O.
//!
//! A peer is asked for one pair at a time. That keeps within what peers take in parallel, and shows which pair a
//! refusal or a silence is about, which IKEv1 does not say.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{
    drivers::{
        backend::{Abilities, Start},
        selection::Selection,
        state::{Definition, State},
    },
    model::{ConnectionId, Failure, IkeVersion, Order, Reason, owner},
    retry::doubled,
};

/// A daemon lists a request within this time, and the watcher has read its refusal.
const SETTLING: Duration = Duration::from_secs(1);
/// While a request waits for the daemon, the SAs are listed this often.
const POLL: Duration = Duration::from_secs(2);
/// A peer that has begun the IKE SA gets this many seconds to ask for the other pairs itself.
const PEERS_TURN: u64 = 3;
/// An SA that lasts less than this does not end its pair's back-off.
const STABLE: Duration = Duration::from_secs(30);
const FIRST_DELAY: Duration = Duration::from_secs(1);
/// A refusal costs the other pairs nothing.
const LONGEST_AFTER_REFUSAL: Duration = Duration::from_secs(60);
/// A silence holds up the IKE SA, and a peer that keeps one SA at a time drops another pair for this one.
const LONGEST_DELAY: Duration = Duration::from_secs(900);
const FIRST_AFTER_SILENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Pairs {
    /// The request that each peer has yet to answer, by the IKE name.
    open: BTreeMap<String, Request>,
    /// The pairs that have been asked for lately, by their definitions' names.
    asked: BTreeMap<String, History>,
    /// When each connection was ordered to try all of its pairs once.
    rounds: BTreeMap<ConnectionId, Instant>,
    next_look: Option<Instant>,
}

struct Request {
    id: ConnectionId,
    definition: Definition,
    at: Instant,
}

struct History {
    /// An edit gives the connection another child name, and makes this history void.
    child_name: String,
    requests: u32,
    last_request: Instant,
    outcome: Outcome,
}

enum Outcome {
    Unknown,
    Refused(Failure),
    /// The peer has left this many requests in a row unanswered.
    Ignored(u32, Failure),
}

impl History {
    fn delay(&self) -> Duration {
        match self.outcome {
            Outcome::Unknown => doubled(FIRST_DELAY, self.requests - 1, LONGEST_DELAY),
            Outcome::Refused(_) => doubled(FIRST_DELAY, self.requests, LONGEST_AFTER_REFUSAL),
            Outcome::Ignored(times, _) => doubled(FIRST_AFTER_SILENCE, 2 * (times - 1), LONGEST_DELAY),
        }
    }

    fn is_ignored(&self) -> bool {
        matches!(self.outcome, Outcome::Ignored(..))
    }
}

impl Pairs {
    /// Forgets what no longer holds, given a new list of the SAs.
    pub fn note(&mut self, selection: &Selection, state: &State, now: Instant) {
        self.open.retain(|_, request| selection.wants(request.id) && !state.serves(&request.definition));
        self.rounds.retain(|&id, _| selection.running.contains_key(&id) && !state.is_up(id));
        self.asked.retain(|name, history| {
            let running = owner(name).and_then(|id| selection.running.get(&id));
            if state.has_current_child(name) {
                history.outcome = Outcome::Unknown;
                if now >= history.last_request + STABLE.max(2 * history.delay()) {
                    return false;
                }
            }
            running.is_some_and(|running| running.child_name == history.child_name)
        });
    }

    /// Returns the connection for which this peer is being asked.
    pub fn asking_for(&self, ike_name: &str) -> Option<ConnectionId> {
        self.open.get(ike_name).map(|request| request.id)
    }

    pub fn refused(&mut self, ike_name: &str, failure: Failure) {
        let Some(request) = self.open.remove(ike_name) else { return };
        if let Some(history) = self.asked.get_mut(&request.definition.name) {
            history.outcome = Outcome::Refused(failure);
        }
    }

    /// Returns the failure of the request that the peer ignores. `name` is its definition, if the daemon says.
    pub fn ignored(&mut self, ike_name: &str, name: Option<&str>) -> Option<(ConnectionId, Failure)> {
        self.open.get(ike_name).filter(|request| name.is_none_or(|name| name == request.definition.name))?;
        let Request { id, definition, .. } = self.open.remove(ike_name)?;
        let (local, peer) = definition.pair()?;
        let words = format!("the peer does not answer the quick mode for {local} to {peer}");
        let failure = Failure { reason: Reason::SelectorsRefused, words };
        let history = self.asked.get_mut(&definition.name)?;
        let before = if let Outcome::Ignored(times, _) = history.outcome { times } else { 0 };
        history.outcome = Outcome::Ignored(before + 1, failure.clone());
        Some((id, failure))
    }

    /// A failure of the IKE SA ends the rounds on it, and says nothing against any pair.
    pub fn ike_failed(&mut self, ike_name: &str, concerned: &[ConnectionId]) {
        self.open.remove(ike_name);
        self.rounds.retain(|id, _| !concerned.contains(id));
        self.asked.retain(|name, history| {
            !matches!(history.outcome, Outcome::Unknown)
                || !owner(name).is_some_and(|id| concerned.contains(&id))
        });
    }

    /// Returns why the peer has not granted this definition.
    pub fn failure(&self, name: &str) -> Option<&Failure> {
        match &self.asked.get(name)?.outcome {
            Outcome::Unknown => None,
            Outcome::Refused(failure) | Outcome::Ignored(_, failure) => Some(failure),
        }
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.next_look
    }

    /// Returns the definitions to initiate, given the state after the endings.
    pub fn starts<'a>(
        &mut self,
        selection: &'a Selection,
        state: &'a State,
        orders: &[(ConnectionId, Order)],
        abilities: Abilities,
        now: Instant,
    ) -> Vec<Start<'a>> {
        let mut starts = Vec::new();
        for &(id, order) in orders {
            starts.extend(self.take_order(selection, state, id, order, now));
        }
        self.next_look = None;
        for (ike_name, members) in selection.by_peer() {
            let is_busy = |name: &str| match abilities.queues_exchanges {
                true => members.iter().any(|&id| selection.is_negotiating(state, id)),
                false => state.pending.contains(name),
            };
            self.open.retain(|peer, request| {
                peer != ike_name || now < request.at + SETTLING || is_busy(&request.definition.name)
            });
            let Some((due, id, definition)) = self.next_pair(selection, state, &members, now) else {
                continue;
            };
            if due > now {
                self.look_at(due);
                continue;
            }
            self.look_at(now + POLL);
            if !self.open.contains_key(ike_name) && !is_busy(&definition.name) {
                self.open_request(selection, id, definition, now);
                starts.push(Start { running: selection.running.get(&id), definition });
            }
        }
        starts
    }

    /// Returns what can be asked for at once, beside the other connections' requests.
    fn take_order<'a>(
        &mut self,
        selection: &'a Selection,
        state: &'a State,
        id: ConnectionId,
        order: Order,
        now: Instant,
    ) -> Vec<Start<'a>> {
        let Order::Initiate { again, split } = order else {
            self.asked.retain(|name, _| owner(name) != Some(id));
            self.open.retain(|_, request| request.id != id);
            return Vec::new();
        };
        if state.is_up(id) || selection.refused.contains_key(&id) {
            return Vec::new();
        }
        let running = selection.running.get(&id);
        let (pairs, combined): (Vec<_>, Vec<_>) =
            state.definitions_of(id).partition(|each| each.pair().is_some());
        // All subnets are offered at once where a definition allows it, unless the peer has refused that.
        let goes_by_pairs = combined.is_empty() || (split && !pairs.is_empty());
        if let Some(running) = running
            && goes_by_pairs
            && (pairs.len() > 1 || running.tunnel.settings.ike.version == IkeVersion::V1)
        {
            self.rounds.insert(id, now);
            return Vec::new();
        }
        // On an IKE SA with several connections, a pending child is most likely another's, unless we asked before.
        let is_pending = state.is_pending(id)
            || running.is_some_and(|running| {
                let is_alone = selection.sharing(&running.ike_name).count() == 1;
                selection.is_negotiating(state, id) && (again || is_alone)
            });
        let definitions = if goes_by_pairs { pairs } else { combined };
        definitions
            .into_iter()
            .filter(|_| !is_pending)
            .map(|definition| Start { running, definition })
            .collect()
    }

    /// Returns the pair of these connections that is due first. Of those that are due, the least troublesome wins.
    fn next_pair<'a>(
        &self,
        selection: &Selection,
        state: &'a State,
        members: &[ConnectionId],
        now: Instant,
    ) -> Option<(Instant, ConnectionId, &'a Definition)> {
        let has_children = members.iter().any(|&id| state.is_up(id));
        let mut candidates = Vec::new();
        for &id in members {
            let round = self.rounds.get(&id);
            if round.is_none() && !(state.is_up(id) && selection.running[&id].tunnel.initiates()) {
                continue;
            }
            let peer_has_begun = |ike| {
                state
                    .ike(ike)
                    .is_some_and(|ike| ike.is_responder && ike.age.is_some_and(|age| age < PEERS_TURN))
            };
            let earliest =
                if state.children_of(id).any(|child| peer_has_begun(child.ike)) { now + POLL } else { now };
            for definition in state.unserved_pairs(id) {
                let history = self.asked.get(&definition.name);
                let due = match (history, round) {
                    (None, _) => earliest,
                    (Some(history), Some(&began)) if history.last_request >= began => continue,
                    (Some(history), Some(_)) if !(history.is_ignored() && has_children) => earliest,
                    (Some(history), _) => earliest.max(history.last_request + history.delay()),
                };
                let trouble = history.map(|history| (history.is_ignored(), history.requests));
                // pluto goes on with a request that has been refused, and the others need not wait for that.
                candidates.push((state.pending.contains(&definition.name), due, trouble, id, definition));
            }
        }
        let first =
            candidates.into_iter().min_by_key(|&(is_pending, due, trouble, ..)| (due, is_pending, trouble));
        first.map(|(_, due, _, id, definition)| (due, id, definition))
    }

    fn open_request(
        &mut self,
        selection: &Selection,
        id: ConnectionId,
        definition: &Definition,
        now: Instant,
    ) {
        let running = &selection.running[&id];
        let history = self.asked.entry(definition.name.clone()).or_insert_with(|| History {
            child_name: running.child_name.clone(),
            requests: 0,
            last_request: now,
            outcome: Outcome::Unknown,
        });
        history.requests += 1;
        history.last_request = now;
        self.open.insert(running.ike_name.clone(), Request { id, definition: definition.clone(), at: now });
    }

    fn look_at(&mut self, at: Instant) {
        self.next_look = Some(self.next_look.map_or(at, |other| other.min(at)));
    }
}
