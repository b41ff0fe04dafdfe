//! Finds the SAs through which we send while nothing returns, and says when to renew them. No I/O.
//!
//! The two ends can disagree about a child SA while the IKE SA passes every liveness check. A renewal mends that
//! and breaks nothing, so traffic that really is one-way only needs it to be rare.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{
    drivers::state::{Child, Phase, State, Traffic},
    model::ConnectionId,
    retry::doubled,
};

/// Traffic must go unanswered for this long.
const SILENCE: Duration = Duration::from_secs(5);
/// Packets that are further apart than this are not one run of traffic.
const PAUSE: Duration = Duration::from_secs(60);
const FIRST_DELAY: Duration = Duration::from_secs(20);
const LONGEST_DELAY: Duration = Duration::from_secs(3600);
/// One lost message seldom comes alone. For this long after a first renewal, the counters are read every `POLL`.
const VIGILANCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Counters {
    /// Each child's bytes in and out, as last listed.
    last: BTreeMap<u64, (u64, u64)>,
    /// The traffic that has had no answer since we last sent some.
    silent: BTreeMap<Traffic, Silence>,
    vigilant_until: Option<Instant>,
    has_news: bool,
}

struct Silence {
    /// When the present run of unanswered traffic was first and last seen.
    run: Option<(Instant, Instant)>,
    renewals: u32,
    next_renewal: Instant,
    /// Traffic has gone unanswered after a renewal too.
    is_confirmed: bool,
}

impl Silence {
    fn has_lasted(&self) -> bool {
        self.run.is_some_and(|(first, last)| last >= first + SILENCE)
    }
}

impl Counters {
    pub fn note(&mut self, state: &State, now: Instant) {
        let mut silent = BTreeMap::new();
        self.has_news = self.silent.values().any(|silence| silence.is_confirmed);
        let before = |child: &Child| self.last.get(&child.id).copied().unwrap_or_default();
        let has_received = |child: &&Child| child.bytes_in > before(child).0;
        for (traffic, children) in state.by_traffic() {
            // A redundant peer may answer through its other tunnel.
            let is_rival = |other: &Child| {
                other.definition.owner != Some(traffic.owner)
                    && other.definition.shares_pair_with(&children[0].definition)
            };
            if children.iter().any(has_received) || state.children.iter().filter(has_received).any(is_rival) {
                continue;
            }
            let has_sent = children.iter().any(|child| child.bytes_out > before(child).1);
            let fresh = || {
                has_sent.then_some(Silence { run: None, renewals: 0, next_renewal: now, is_confirmed: false })
            };
            let Some(mut silence) = self.silent.remove(&traffic).or_else(fresh) else { continue };
            if silence.run.is_some_and(|(_, last)| now > last + PAUSE) {
                silence.run = None;
                silence.is_confirmed = false;
            }
            if has_sent {
                self.has_news = true;
                silence.run = Some((silence.run.map_or(now, |(first, _)| first), now));
            }
            silence.is_confirmed |= silence.renewals > 0 && silence.has_lasted();
            silent.insert(traffic, silence);
        }
        self.silent = silent;
        // stroke shows no counters of a child that is being rekeyed.
        let highest = |child: &Child| {
            let (bytes_in, bytes_out) = before(child);
            (child.id, (bytes_in.max(child.bytes_in), bytes_out.max(child.bytes_out)))
        };
        self.last = state.children.iter().map(highest).collect();
    }

    /// Returns the newest child of each traffic that is due for a renewal.
    pub fn renewals<'a>(&mut self, state: &'a State, now: Instant) -> Vec<&'a Child> {
        let (mut renewals, all) = (Vec::new(), state.by_traffic());
        self.silent.retain(|traffic, _| all.contains_key(traffic));
        for (traffic, children) in all {
            let Some(silence) = self.silent.get_mut(&traffic) else { continue };
            if !silence.has_lasted() || now < silence.next_renewal {
                continue;
            }
            if silence.renewals == 0 {
                self.vigilant_until = Some(now + VIGILANCE);
            }
            silence.next_renewal = now + doubled(FIRST_DELAY, silence.renewals, LONGEST_DELAY);
            silence.renewals += 1;
            silence.run = None;
            renewals
                .extend(children.into_iter().max_by_key(|child| (child.phase == Phase::Installed, child.id)));
        }
        renewals
    }

    /// Whether the last list showed unanswered traffic, or may have ended a warning of it.
    pub fn has_news(&self) -> bool {
        self.has_news
    }

    /// Whether some of the connection's traffic has had no answer since before its SA was to be renewed.
    pub fn has_renewed(&self, id: ConnectionId) -> bool {
        self.silent.iter().any(|(traffic, silence)| traffic.owner == id && silence.renewals > 0)
    }

    /// Makes each first renewal due again whose traffic has had no answer since.
    pub fn repeat_renewals(&mut self, now: Instant) {
        for silence in self.silent.values_mut().filter(|silence| silence.renewals == 1) {
            silence.next_renewal = now;
        }
    }

    pub fn is_silent(&self, traffic: &Traffic) -> bool {
        self.silent.get(traffic).is_some_and(Silence::has_lasted)
    }

    /// Returns the connection's traffic that stays unanswered although its SA is new.
    pub fn one_way(&self, id: ConnectionId) -> impl Iterator<Item = &Traffic> {
        let confirmed = self.silent.iter().filter(|(_, silence)| silence.is_confirmed);
        confirmed.map(|(traffic, _)| traffic).filter(move |traffic| traffic.owner == id)
    }

    pub fn next_look(&self, now: Instant) -> Option<Instant> {
        let verdicts = self.silent.values().filter_map(|silence| {
            let (first, _) = silence.run?;
            let at = if silence.has_lasted() { silence.next_renewal.max(now) } else { first + SILENCE };
            (at >= now).then_some(at)
        });
        verdicts.chain(self.vigilant_until.filter(|&until| now < until).map(|_| now + POLL)).min()
    }
}
