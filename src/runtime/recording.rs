//! Passes the core's journal to the history, together with the daemons' messages around each failure.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{
    history::Recorder,
    model::{Change, ConnectionId, Entry},
    observe::Logs,
};

/// A store that takes longer than this at shutdown has hung.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Recording {
    pub recorder: Recorder,
    pub logs: Arc<Mutex<Logs>>,
}

impl Recording {
    pub fn add_message(&self, connection: ConnectionId, line: &str) {
        if let Some(message) = self.logs.lock().add_and_select(connection, line) {
            self.recorder.keep_messages(connection, vec![message]);
        }
    }

    pub fn record(&self, entries: Vec<Entry>) {
        for entry in entries {
            if let Some(connection) = failed_connection(&entry) {
                self.recorder.keep_messages(connection, self.logs.lock().select_around_failure(connection));
            }
            self.recorder.record(entry);
        }
    }

    pub async fn finish(&self) {
        let _has_hung = timeout(FLUSH_TIMEOUT, self.recorder.written()).await;
    }
}

fn failed_connection(entry: &Entry) -> Option<ConnectionId> {
    let Entry::Changed(connection, _, change) = entry else { return None };
    let cause = match change {
        Change::Found { standing, .. } | Change::State(standing, _) => standing.cause?,
        Change::Drop(cause, _) => *cause,
        Change::Rekey { .. } | Change::Act(..) => return None,
    };
    cause.is_failure().then_some(*connection)
}
