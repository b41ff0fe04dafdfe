//! One connection's story: each change of its status, each drop however short, and why it dropped.
//!
//! A list can miss an SA that the daemon is busy with. So an absence counts as a drop only once that is certain,
//! and then from when it began.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::model::{Cause, Change, LastDrop, Standing, Status};

/// An old SA ends at every rekey, so a line about that explains only a drop that follows at once.
const ENDING_EXPLAINS: Duration = Duration::from_secs(10);
/// A daemon logs several lines for one event, of which the first says most.
const ECHO: Duration = Duration::from_millis(500);
const FAILURE_EXPLAINS: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Continuity {
    presence: Presence,
    /// What the daemon has logged that may explain a drop.
    sign: Option<LastDrop<Instant>>,
    /// What this side has done or suffered since the last list. It outranks any sign.
    own_cause: Option<(Cause, &'static str)>,
    /// What the history was last told.
    standing: Option<Standing>,
    /// When the status last changed, or the tunnel last came back from a drop.
    pub since: Instant,
    /// Nothing has changed `since` but the first status.
    pub is_as_found: bool,
    pub drops: BTreeMap<Cause, u64>,
    pub last_drop: Option<LastDrop<Instant>>,
    /// The history has yet to be told of these.
    pub changes: Vec<(Instant, Change)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Presence {
    Unseen,
    Up { was_found_so: bool },
    Missing { since: Instant },
    Down,
}

impl Continuity {
    pub fn new(now: Instant) -> Self {
        Self {
            presence: Presence::Unseen,
            sign: None,
            own_cause: None,
            standing: None,
            since: now,
            is_as_found: true,
            drops: BTreeMap::new(),
            last_drop: None,
            changes: Vec::new(),
        }
    }

    /// If the next list shows no SA, this is why.
    pub fn expect_drop(&mut self, cause: Cause, words: &'static str) {
        self.own_cause = Some((cause, words));
    }

    /// Takes in a line that tells of a failure, or of the end of an SA.
    pub fn hear(&mut self, cause: Cause, words: &str, now: Instant) {
        // A daemon that gives up is followed by the peer's goodbye, and that by the failures of new attempts.
        let rank = |cause| match cause {
            Cause::DEAD_PEER | Cause::Expired | Cause::Unknown => 2,
            Cause::PeerClosed => 1,
            _ => 0,
        };
        let earlier = self.sign_for(now);
        let is_aftermath =
            matches!(self.presence, Presence::Missing { .. }) && (earlier.is_some() || rank(cause) == 0);
        let is_echo = earlier.is_some_and(|sign| sign.reason == cause && now < sign.time + ECHO);
        if self.presence == Presence::Down
            || is_echo
            || is_aftermath
            || earlier.is_some_and(|sign| rank(sign.reason) > rank(cause))
        {
            return;
        }
        let failed_rekey = earlier.filter(|sign| cause == Cause::Expired && rank(sign.reason) == 0);
        let detail =
            failed_rekey.map_or(words.into(), |sign| format!("{words}; before that: {}", sign.detail));
        self.sign = Some(LastDrop { time: now, reason: cause, detail });
    }

    fn sign_for(&self, time: Instant) -> Option<&LastDrop<Instant>> {
        let explains =
            |cause| if matches!(cause, Cause::Reason(_)) { FAILURE_EXPLAINS } else { ENDING_EXPLAINS };
        self.sign.as_ref().filter(|sign| time < sign.time + explains(sign.reason))
    }

    /// Takes in whether a list has shown an SA.
    pub fn observe(&mut self, is_up: bool, now: Instant) {
        let own_cause = self.own_cause.take();
        match (self.presence, is_up, own_cause) {
            (Presence::Unseen, true, _) => self.presence = Presence::Up { was_found_so: true },
            (Presence::Missing { .. } | Presence::Down, true, _) => {
                self.presence = Presence::Up { was_found_so: false }
            }
            (Presence::Unseen, false, _) => self.presence = Presence::Down,
            (Presence::Up { .. }, false, None) => self.presence = Presence::Missing { since: now },
            (Presence::Up { .. }, false, Some((reason, words))) => {
                self.count(LastDrop { time: now, reason, detail: words.into() });
            }
            (Presence::Missing { since }, false, Some(_)) => self.count_from_sign(since),
            (Presence::Up { .. }, true, _) | (Presence::Missing { .. } | Presence::Down, false, _) => {}
        }
    }

    /// The daemon refuses the settings, and does not say whether an older SA is left.
    pub fn lose_sight(&mut self) {
        (self.presence, self.own_cause) = (Presence::Down, None);
    }

    /// The supervisor has seen a new SA where, for a moment, there was none.
    pub fn interrupted(&mut self, now: Instant) {
        match (self.presence, self.sign_for(now)) {
            (Presence::Missing { since }, _) => self.count_from_sign(since),
            (Presence::Up { .. }, Some(sign)) => self.count_from_sign(sign.time),
            _ => {}
        }
    }

    fn count_from_sign(&mut self, time: Instant) {
        let unknown = || LastDrop {
            time,
            reason: Cause::Unknown,
            detail: "the SA ended, and the daemon gave no cause".into(),
        };
        self.count(self.sign_for(time).map_or_else(unknown, |sign| LastDrop { time, ..sign.clone() }));
    }

    fn count(&mut self, drop: LastDrop<Instant>) {
        (self.presence, self.sign) = (Presence::Down, None);
        *self.drops.entry(drop.reason).or_default() += 1;
        self.stand(Standing { status: Status::Down, cause: Some(drop.reason) }, drop.time);
        self.changes.push((drop.time, Change::Drop(drop.reason, drop.detail.clone())));
        self.last_drop = Some(drop);
    }

    /// Whether the peer ended the last tunnel, and there has been none since.
    pub fn was_closed_by_peer(&self) -> bool {
        let reason = match self.presence {
            Presence::Missing { since } => self.sign_for(since).map(|sign| sign.reason),
            Presence::Down => self.last_drop.as_ref().map(|drop| drop.reason),
            Presence::Unseen | Presence::Up { .. } => None,
        };
        reason == Some(Cause::PeerClosed)
    }

    /// Takes in a verdict that has just been reached, and not one that only lingers.
    pub fn conclude(&mut self, standing: Standing, detail: Option<&str>, now: Instant) {
        if let Presence::Missing { since } = self.presence {
            self.count_from_sign(since);
        }
        if self.standing == Some(standing) {
            return;
        }
        let (detail, was_up) =
            (detail.unwrap_or_default().into(), self.presence == Presence::Up { was_found_so: true });
        let change = match self.standing {
            None => Change::Found { standing, detail, was_up },
            Some(_) => Change::State(standing, detail),
        };
        self.changes.push((now, change));
        self.stand(standing, now);
    }

    fn stand(&mut self, standing: Standing, time: Instant) {
        if self.standing.is_none_or(|before| before.status != standing.status) {
            self.since = time;
            self.is_as_found = self.standing.is_none();
        }
        self.standing = Some(standing);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns each drop of a tunnel that was up, as its second and its reason. A step takes one second.
    fn drops_in(story: &str) -> String {
        let start = Instant::now();
        let mut tunnel = Continuity::new(start);
        tunnel.observe(true, start);
        for (second, step) in (0..).zip(story.split(' ')) {
            let now = start + Duration::from_secs(second);
            match step {
                "up" | "gone" => tunnel.observe(step == "up", now),
                "again" => tunnel.interrupted(now),
                "DOWN" => {
                    tunnel.conclude(Standing { status: Status::Down, cause: Some(Cause::Unknown) }, None, now)
                }
                "order" => tunnel.expect_drop(Cause::Reset, ""),
                "." => {}
                cause => tunnel.hear(cause.parse().unwrap(), "", now),
            }
        }
        let drops = tunnel.changes.iter().filter_map(|(time, change)| match change {
            Change::Drop(cause, _) => Some(format!("{} {cause}", (*time - start).as_secs())),
            _ => None,
        });
        drops.collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn each_drop_counts_once_from_its_start_and_with_its_cause() {
        let table = [
            ("gone up", ""),
            ("peer-closed up", ""),
            ("gone . . DOWN DOWN again up", "0 unknown"),
            ("peer-closed gone again up", "1 peer-closed"),
            ("peer-closed again up peer-closed again up", "0 peer-closed, 3 peer-closed"),
            ("gone peer-closed DOWN up again", "0 peer-closed"),
            ("peer-closed authentication-failed gone DOWN", "2 peer-closed"),
            ("gone authentication-failed DOWN", "0 unknown"),
            ("no-esp-proposal expired peer-closed gone DOWN", "3 expired"),
            ("peer-closed . . . . . . . . . gone DOWN", "10 unknown"),
            ("peer-closed order gone again up", "2 reset"),
            ("order up gone DOWN", "2 unknown"),
        ];
        for (story, expected) in table {
            assert_eq!(drops_in(story), expected, "{story}");
        }
    }
}
