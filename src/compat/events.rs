//! `DaemonEvent`, which `Notice` succeeds because a released enum can gain nothing.

use std::sync::Arc;

use crate::{
    drivers::Events,
    model::{DaemonEvent, Failure, Notice, Notify},
};

impl From<Notice> for DaemonEvent {
    fn from(notice: Notice) -> Self {
        match notice {
            Notice::SasChanged => Self::Changed,
            Notice::Idle => Self::Settled,
            Notice::Busy => Self::Stirred,
            Notice::Lost => Self::Lost,
            Notice::Failed(connection, failure) => Self::Failed(connection, failure.reason),
            Notice::Logged(connection, line) => Self::Logged(connection, line),
        }
    }
}

impl From<DaemonEvent> for Notice {
    fn from(event: DaemonEvent) -> Self {
        match event {
            DaemonEvent::Changed => Self::SasChanged,
            DaemonEvent::Settled => Self::Idle,
            DaemonEvent::Stirred => Self::Busy,
            DaemonEvent::Lost => Self::Lost,
            DaemonEvent::Failed(connection, reason) => {
                Self::Failed(connection, Failure { reason, words: String::new() })
            }
            DaemonEvent::Logged(connection, line) => Self::Logged(connection, line),
        }
    }
}

/// Passes notices on as the released events.
pub(crate) fn notify_through(events: Events) -> Notify {
    Arc::new(move |router, notice| {
        let _nobody_listens = events.send((router, notice.into()));
    })
}
