//! `DaemonEvent`, which `Notice` succeeds because a released enum can gain nothing.

use std::sync::Arc;

use crate::{
    drivers::Events,
    model::{DaemonEvent, Failure, Notice, Notify},
};

fn released(notice: Notice) -> Option<DaemonEvent> {
    Some(match notice {
        Notice::SasChanged | Notice::PassNeeded => DaemonEvent::Changed,
        Notice::Idle => DaemonEvent::Settled,
        Notice::Busy => DaemonEvent::Stirred,
        Notice::Lost => DaemonEvent::Lost,
        Notice::Failed(connection, failure) => DaemonEvent::Failed(connection, failure.reason),
        Notice::Logged(connection, line) => DaemonEvent::Logged(connection, line),
        _ => return None,
    })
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
        if let Some(event) = released(notice) {
            let _nobody_listens = events.send((router, event));
        }
    })
}
