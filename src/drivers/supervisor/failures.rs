//! Which connections a line of the daemon's log concerns, and whose failure it shows. No I/O.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use super::{explanations::explain, memory::Memory};
use crate::{
    drivers::{
        backend::Abilities,
        events::{IGNORED_AFTER, LogLine, MAX_FOLLOWED, Meaning, Remark},
        names,
        selection::{PATIENCE_WITHOUT_DPD, Running, Selection, patience},
    },
    model::{ConnectionId, Failure, IkeVersion, Notice, Reason, owner},
};

/// A redundant connection gives way at this retransmission, which is some 3 s after the request.
const SILENT_AFTER: u32 = 2;

/// What earlier lines said of each IKE SA.
#[derive(Default)]
pub struct Exchanges(BTreeMap<u64, Exchange>);

#[derive(Default)]
struct Exchange {
    is_half_open: bool,
    initiator: Option<IpAddr>,
    asking_for: Option<ConnectionId>,
    unanswered_since: Option<Instant>,
}

pub struct Reading {
    pub notices: Vec<Notice>,
    /// The peer has been silent for the connection's DPD timeout.
    pub has_timed_out: bool,
}

impl Exchanges {
    pub fn read(
        &mut self,
        line: &LogLine,
        selection: &Selection,
        memory: &mut Memory,
        abilities: Abilities,
        now: Instant,
    ) -> Reading {
        let mut without_history = Exchange::default();
        let exchange = line.ike.map_or(&mut without_history, |ike| self.follow(ike));
        let mut reason = exchange.note(&line.meaning);
        if let Some(Remark::Unmatched(address)) = line.remark {
            exchange.initiator = Some(address);
        }
        let peer = Peer::of(selection, memory, &line.name, exchange.initiator);
        let logged =
            peer.connections.iter().filter(|&&(id, _)| line.connection.is_none_or(|about| about == id));
        let notices = logged.map(|&(id, _)| Notice::Logged(id, line.text.clone())).collect();
        let mut reading = Reading { notices, has_timed_out: false };
        let is_refused = reason.is_some() || matches!(line.remark, Some(Remark::Unmatched(_)));
        if is_refused && let Some(address) = exchange.initiator.take_if(|_| peer.connections.is_empty()) {
            memory.strangers.tried(address, now);
        }
        reading.notices.extend(explain(line, &peer.connections, memory));

        if let Meaning::Retransmit(count) = line.meaning {
            // An established IKEv1 SA retransmits only a quick mode, which a peer may ignore if it lacks the subnets.
            let is_quick_mode = peer.is_v1() && !exchange.is_half_open;
            if count >= IGNORED_AFTER && is_quick_mode {
                reading.notices.extend(peer.ignores_quick_mode(line, memory));
            } else if count >= IGNORED_AFTER && !exchange.is_half_open && abilities.queues_exchanges {
                reading.notices.extend(peer.may_have_restarted(line, memory, now));
            }
            if count >= SILENT_AFTER && !exchange.is_half_open {
                reading.notices.extend(peer.is_silent(memory, now));
            }
            // A quick mode times out only if the children could not be moved away from it.
            let since = *exchange.unanswered_since.get_or_insert(now);
            reading.has_timed_out = abilities.needs_dpd_timeout
                && (!is_quick_mode || count > IGNORED_AFTER)
                && now - since >= peer.timeout();
        }
        if reading.has_timed_out {
            exchange.unanswered_since = None;
            // A half-open IKEv1 SA has children if it was to take them over.
            let was_up = peer.is_v1() && peer.connections.iter().any(|&(id, _)| memory.is_up(id));
            reason = Some(if was_up { Reason::DeadPeer } else { exchange.silence() });
        }
        if let Some(reason) = reason {
            let named = line.connection.or(exchange.asking_for.take_if(|_| concerns_one_child(reason)));
            reading.notices.extend(peer.failed(
                Failure { reason, words: line.text.clone() },
                named,
                memory,
                now,
            ));
        }
        reading
    }

    /// A flood of new SAs pushes out the oldest, but last of all those whose timeout is running.
    fn follow(&mut self, ike: u64) -> &mut Exchange {
        if self.0.len() >= MAX_FOLLOWED && !self.0.contains_key(&ike) {
            let oldest = self.0.iter().min_by_key(|(_, exchange)| exchange.unanswered_since.is_some());
            if let Some((&oldest, _)) = oldest {
                self.0.remove(&oldest);
            }
        }
        self.0.entry(ike).or_default()
    }
}

impl Exchange {
    /// Returns the failure that the line shows.
    fn note(&mut self, meaning: &Meaning) -> Option<Reason> {
        match *meaning {
            Meaning::Initiating => self.is_half_open = true,
            Meaning::InitiatedBy(address) => self.initiator = Some(address),
            Meaning::Established => self.is_half_open = false,
            Meaning::AskingForChild(connection) => self.asking_for = Some(connection),
            Meaning::Retransmit(1) => self.unanswered_since = None,
            Meaning::Retransmit(2) if self.is_half_open => return Some(Reason::NoResponse),
            Meaning::Failed(Reason::DeadPeer) => return Some(self.silence()),
            Meaning::Failed(reason) => return Some(reason),
            Meaning::Retransmit(_) | Meaning::Chatter | Meaning::Other => {}
        }
        None
    }

    fn silence(&self) -> Reason {
        if self.is_half_open { Reason::NoResponse } else { Reason::DeadPeer }
    }
}

fn concerns_one_child(reason: Reason) -> bool {
    matches!(reason, Reason::NoEspProposal | Reason::SelectorsRefused | Reason::LocalFailure)
}

/// The connections that may be on one IKE SA.
struct Peer<'a> {
    connections: Vec<(ConnectionId, &'a Running)>,
}

impl<'a> Peer<'a> {
    fn of(selection: &'a Selection, memory: &Memory, name: &str, initiator: Option<IpAddr>) -> Self {
        // An IKE SA from `ipsec.conf` is named after the connection that began it.
        let founder = owner(name).and_then(|id| selection.running.get(&id)).map(|running| &running.tunnel);
        let is_unnamed = owner(name).is_none() && !name.starts_with(names::IKE_PREFIX);
        let sharing: Vec<_> = selection.sharing(name).collect();
        let is_on_it = |&(id, running): &(ConnectionId, &Running)| {
            sharing.contains(&id)
                || memory.connections_on.get(name).is_some_and(|ids| ids.contains(&id))
                || founder.is_some_and(|founder| founder.can_share_ike_sa(&running.tunnel))
                || (is_unnamed && Some(running.tunnel.peer) == initiator)
        };
        Self {
            connections: selection
                .running
                .iter()
                .map(|(&id, running)| (id, running))
                .filter(is_on_it)
                .collect(),
        }
    }

    fn ike_name(&self) -> &str {
        self.connections.first().map_or("", |(_, running)| &running.ike_name)
    }

    fn is_v1(&self) -> bool {
        self.connections
            .first()
            .is_some_and(|(_, running)| running.tunnel.settings.ike.version == IkeVersion::V1)
    }

    fn timeout(&self) -> Duration {
        let all = self.connections.iter().map(|(_, running)| running.tunnel.settings.dpd);
        let seconds = all.filter_map(patience).min();
        seconds.map_or(PATIENCE_WITHOUT_DPD, |seconds| Duration::from_secs(seconds.into()))
    }

    fn ignores_quick_mode(&self, line: &LogLine, memory: &mut Memory) -> Vec<Notice> {
        if let Some(ike) = line.ike {
            memory.stalls.found(ike);
        }
        let ignored = memory.pairs.ignored(self.ike_name(), line.connection.map(|_| line.name.as_str()));
        ignored
            .map(|(id, failure)| Notice::Failed(id, failure))
            .into_iter()
            .chain([Notice::PassNeeded])
            .collect()
    }

    /// An IKEv1 peer may ignore a quick mode and be well, so there its traffic must be unanswered too.
    fn is_silent(&self, memory: &mut Memory, now: Instant) -> Option<Notice> {
        let mut is_news = false;
        for &(id, _) in self.connections.iter().filter(|(_, running)| running.rank.is_some()) {
            if !self.is_v1() || memory.counters.has_renewed(id) {
                is_news |= memory.redundancy.peer_is_silent(id, now);
            }
        }
        is_news.then_some(Notice::PassNeeded)
    }

    fn may_have_restarted(&self, line: &LogLine, memory: &mut Memory, now: Instant) -> Option<Notice> {
        let is_silent =
            |&(id, running): &(_, &Running)| running.tunnel.initiates() && memory.counters.has_renewed(id);
        (self.connections.iter().any(is_silent) && memory.successors.needed(line.ike?, now))
            .then_some(Notice::PassNeeded)
    }

    /// `named` is the connection that the daemon has named, if any.
    fn failed(
        &self,
        failure: Failure,
        named: Option<ConnectionId>,
        memory: &mut Memory,
        now: Instant,
    ) -> Vec<Notice> {
        let (mut only, mut needs_pass) = (None, false);
        if concerns_one_child(failure.reason) {
            let asked = memory.pairs.asking_for(self.ike_name());
            // IKEv1 sends its refusals under the IKE SA, whichever connection they are for.
            only = if self.is_v1() { asked.or(named) } else { named.or(asked) };
            if asked.is_some() && only == asked {
                memory.pairs.refused(self.ike_name(), failure.clone());
                needs_pass = true;
            }
        } else {
            let ids: Vec<_> = self.connections.iter().map(|&(id, _)| id).collect();
            memory.pairs.ike_failed(self.ike_name(), &ids);
        }

        let mut notices = Vec::new();
        for &(id, running) in self.connections.iter().filter(|&&(id, _)| only.is_none_or(|only| only == id)) {
            if failure.reason != Reason::NoResponse {
                memory.failures.insert(id, failure.reason);
            }
            needs_pass |= failure.reason == Reason::AuthenticationFailed
                && memory.inheritance.failed_to_authenticate(id);
            if running.rank.is_some() {
                memory.turns.failed(id, now);
                needs_pass = true;
            }
            // A responder has no next attempt at which to make its other choice.
            needs_pass |=
                !running.tunnel.initiates() && (running.other_spelling().is_some() || running.has_halves());
            notices.push(Notice::Failed(id, failure.clone()));
        }
        notices.extend(needs_pass.then_some(Notice::PassNeeded));
        notices
    }
}
