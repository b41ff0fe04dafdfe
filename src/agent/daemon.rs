//! What is known of a hosted router's IPsec daemon.
//!
//! A router is *set up* once a full pass that knew its ports has ended, whether or not that pass succeeded.

use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DaemonState {
    /// The router is not set up, and no daemon answers.
    Awaited,
    /// The router is not set up, but the daemon of an earlier run answers.
    Adopted { since: Instant },
    /// The router is set up, and its daemon answers.
    Running { since: Instant },
    /// The router is set up, and no daemon answers.
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PassKind {
    /// The pass was full and knew the router's ports, so it could start a daemon.
    SetUp,
    /// The pass could only ask a daemon that already ran.
    Visit,
}

#[derive(Clone, Copy, Debug)]
pub enum DaemonChange {
    /// A pass has listed the daemon's SAs.
    Answered(PassKind),
    /// A pass has found no daemon to ask.
    Silent(PassKind),
    /// The watcher has seen the daemon end or hang.
    Lost,
}

impl DaemonState {
    pub fn after(self, change: DaemonChange, now: Instant) -> Self {
        use DaemonChange::{Answered, Lost, Silent};
        use DaemonState::{Adopted, Awaited, Down, Running};

        match (self, change) {
            (Awaited, Answered(PassKind::Visit)) => Adopted { since: now },
            (Adopted { since }, Answered(PassKind::Visit)) => Adopted { since },
            (Awaited | Down, Answered(_)) => Running { since: now },
            (Adopted { since } | Running { since }, Answered(_)) => Running { since },
            (Awaited | Adopted { .. }, Silent(PassKind::Visit) | Lost) => Awaited,
            (_, Silent(_) | Lost) => Down,
        }
    }

    pub fn answering_since(self) -> Option<Instant> {
        match self {
            Self::Adopted { since } | Self::Running { since } => Some(since),
            Self::Awaited | Self::Down => None,
        }
    }

    pub fn is_answering(self) -> bool {
        self.answering_since().is_some()
    }

    pub fn is_set_up(self) -> bool {
        matches!(self, Self::Running { .. } | Self::Down)
    }
}

/// What the daemon's watcher said last. A watcher outlasts a failed pass, so this is apart from `DaemonState`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// An SA may have changed without a notice.
    Busy,
    /// The daemon has done nothing since its SAs were listed, so a poll would find nothing.
    Idle,
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{DaemonChange::*, DaemonState::*, PassKind::*, *};

    #[test]
    fn each_change_leads_from_each_state_to_the_right_one() {
        let since = Instant::now();
        let now = since + Duration::from_secs(1);
        let changes = [Answered(Visit), Answered(SetUp), Silent(Visit), Silent(SetUp), Lost];
        let table = [
            (Awaited, [Adopted { since: now }, Running { since: now }, Awaited, Down, Awaited]),
            (Adopted { since }, [Adopted { since }, Running { since }, Awaited, Down, Awaited]),
            (Running { since }, [Running { since }, Running { since }, Down, Down, Down]),
            (Down, [Running { since: now }, Running { since: now }, Down, Down, Down]),
        ];
        for (before, expected) in table {
            assert_eq!(changes.map(|change| before.after(change, now)), expected, "from {before:?}");
        }
    }
}
