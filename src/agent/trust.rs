//! How far the server's answers are believed, and so what it means that a router is not in one.
//!
//! A server process that has just started does not know the agent, and answers `[]`. So an empty answer
//! counts only after an announcement, and it ends running tunnels only when it lasts.

use std::time::{Duration, Instant};

/// How long the server must go on answering `[]` before running tunnels are given up.
pub const DOUBT: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// No answer has shown that the server knows the agent.
    Unproven,
    /// The server has answered only `[]` from `since` on, and no answer has shown that it knows the agent.
    UnprovenAndEmpty { since: Instant },
    /// The last answer said for certain which routers are ours.
    Complete,
    /// The server knows the agent, but its last answer may have left routers out.
    Known,
    /// The server knew the agent, and has answered only `[]` from `since` on.
    KnownAndEmpty { since: Instant },
}

#[derive(Clone, Copy, Debug)]
pub enum Evidence {
    /// The agent has registered or was given routers, and some server process may not have heard of it.
    Introduced,
    /// An answer lists routers, and every entry is readable.
    FullList,
    /// An answer has an entry that cannot be read.
    PartialList,
    Empty(EmptyAnswer),
}

#[derive(Clone, Copy, Debug)]
pub struct EmptyAnswer {
    /// When the fetch began.
    pub began: Instant,
    /// Since when the agent has seen itself registered without a break, if that covers the whole fetch.
    pub registered_since: Option<Instant>,
    /// Every server process should have known the agent throughout the fetch.
    pub is_announced: bool,
    /// Casts have named every router that this host has.
    pub is_explained: bool,
}

/// What it means that a router is not in an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    Meaningless,
    /// The router is gone if a cast has named it.
    GoneIfNamed,
    /// The router is gone if a cast has named it, or if it carries no traffic.
    GoneIfNamedOrIdle,
    Gone,
}

impl Trust {
    pub fn after(self, evidence: Evidence) -> (Self, Absence) {
        use Evidence::{Empty, FullList, Introduced, PartialList};
        use Trust::{Complete, Known, KnownAndEmpty, Unproven, UnprovenAndEmpty};

        match (self, evidence) {
            (_, FullList) => (Complete, Absence::Gone),
            (_, PartialList) => (Known, Absence::Meaningless),

            (Unproven | Complete | Known, Introduced) => (Unproven, Absence::Meaningless),
            (UnprovenAndEmpty { since } | KnownAndEmpty { since }, Introduced) => {
                (UnprovenAndEmpty { since }, Absence::Meaningless)
            }

            // Time counts against a router only while the agent sees that it is registered.
            (Unproven | UnprovenAndEmpty { .. }, Empty(answer)) if answer.registered_since.is_none() => {
                (Unproven, answer.absence())
            }
            (_, Empty(answer)) if answer.registered_since.is_none() => (Known, answer.absence()),

            (_, Empty(answer)) if answer.is_announced && answer.began >= self.run_start(answer) + DOUBT => {
                (Complete, Absence::Gone)
            }
            (Unproven | UnprovenAndEmpty { .. }, Empty(answer)) => {
                (UnprovenAndEmpty { since: self.run_start(answer) }, answer.absence())
            }
            (_, Empty(answer)) if answer.is_announced && answer.is_explained => (Known, answer.absence()),
            (_, Empty(answer)) => (KnownAndEmpty { since: self.run_start(answer) }, answer.absence()),
        }
    }

    /// Returns from when one more `[]` would be believed.
    pub fn doubt_ends(self) -> Option<Instant> {
        self.empty_since().map(|since| since + DOUBT)
    }

    fn empty_since(self) -> Option<Instant> {
        match self {
            Self::UnprovenAndEmpty { since } | Self::KnownAndEmpty { since } => Some(since),
            Self::Unproven | Self::Complete | Self::Known => None,
        }
    }

    /// Returns when the run of `[]` that `answer` belongs to began. Each registration starts a new run.
    fn run_start(self, answer: EmptyAnswer) -> Instant {
        match (self.empty_since(), answer.registered_since) {
            (Some(since), Some(registered)) if registered <= since => since,
            _ => answer.began,
        }
    }
}

impl EmptyAnswer {
    /// Returns what this answer proves by itself.
    fn absence(self) -> Absence {
        if !self.is_announced {
            Absence::Meaningless
        } else if self.registered_since.is_none() {
            Absence::GoneIfNamed
        } else {
            Absence::GoneIfNamedOrIdle
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Absence::*, Evidence::*, Trust::*, *};

    #[test]
    fn each_kind_of_evidence_leads_from_each_state_to_the_right_one() {
        let since = Instant::now();
        let began = since + DOUBT / 2;
        let plain =
            EmptyAnswer { began, registered_since: Some(since), is_announced: true, is_explained: false };
        let late = EmptyAnswer { began: since + DOUBT, ..plain };
        let unproven = |since| UnprovenAndEmpty { since };
        let known = |since| KnownAndEmpty { since };

        let states = [Unproven, unproven(since), Complete, Known, known(since)];
        let counting = [unproven(began), unproven(since), known(began), known(began), known(since)];
        let counting_late =
            [unproven(late.began), unproven(since), known(late.began), known(late.began), known(since)];
        let table = [
            (FullList, [Complete; 5], [Gone; 5]),
            (PartialList, [Known; 5], [Meaningless; 5]),
            (Introduced, [Unproven, unproven(since), Unproven, Unproven, unproven(since)], [Meaningless; 5]),
            (Empty(plain), counting, [GoneIfNamedOrIdle; 5]),
            (
                Empty(EmptyAnswer { is_announced: false, is_explained: true, ..plain }),
                counting,
                [Meaningless; 5],
            ),
            (
                Empty(EmptyAnswer { is_explained: true, ..plain }),
                [unproven(began), unproven(since), Known, Known, Known],
                [GoneIfNamedOrIdle; 5],
            ),
            (
                Empty(late),
                [unproven(late.began), Complete, known(late.began), known(late.began), Complete],
                [GoneIfNamedOrIdle, Gone, GoneIfNamedOrIdle, GoneIfNamedOrIdle, Gone],
            ),
            (Empty(EmptyAnswer { is_announced: false, ..late }), counting_late, [Meaningless; 5]),
            (
                Empty(EmptyAnswer { registered_since: Some(began), ..late }),
                [unproven, unproven, known, known, known].map(|state| state(late.began)),
                [GoneIfNamedOrIdle; 5],
            ),
            (
                Empty(EmptyAnswer { registered_since: None, ..late }),
                [Unproven, Unproven, Known, Known, Known],
                [GoneIfNamed; 5],
            ),
        ];
        for (evidence, trusts, absences) in table {
            let results = states.map(|state| state.after(evidence));
            assert_eq!(results.map(|(trust, _)| trust), trusts, "{evidence:?}");
            assert_eq!(results.map(|(_, absence)| absence), absences, "{evidence:?}");
        }
    }
}
