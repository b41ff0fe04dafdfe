//! Requests from the operator.

use std::time::{Duration, Instant};

use crate::{
    agent::{state::Agent, tracker::ResetOutcome},
    model::{Change, ChangeKind, ConnectionId, Depth, Entry},
};

/// Counters that are newer than this are not read again for a viewer.
const COUNTERS_MAX_AGE: Duration = Duration::from_secs(1);

impl Agent {
    pub(super) fn on_resynchronise(&mut self, now: Instant) {
        self.fetcher.request(now);
        for (_, hosted) in self.routers.all_hosted_mut() {
            hosted.transit.request(now);
        }
        self.converge_all(now);
    }

    pub(super) fn on_refresh(&mut self, now: Instant) {
        for (id, hosted) in self.routers.all_hosted() {
            // The pass also looks whether the daemon's files have been replaced.
            if hosted.daemon.is_answering() && now > hosted.last_pass_began + COUNTERS_MAX_AGE {
                self.passes.request(id, Depth::Tunnels);
            }
        }
    }

    /// Asks for a connection's SAs to end, and returns what will come of it. `None` means that the connection
    /// is not on this chassis.
    pub(crate) fn reset(&mut self, connection: ConnectionId, now: Instant) -> Option<ResetOutcome> {
        let (id, hosted) = self
            .routers
            .all_hosted_mut()
            .find(|(_, hosted)| !hosted.is_standby() && hosted.trackers.contains_key(&connection))?;
        let outcome = hosted.trackers.get_mut(&connection)?.reset(hosted.daemon.is_answering());
        if outcome.is_accepted() {
            let change = Change::Act(ChangeKind::Reset, "an operator ran `reset`".into());
            self.journal.add(Entry::Changed(connection, now, change));
            hosted.wake(now);
            self.passes.request(id, Depth::Tunnels);
        }
        Some(outcome)
    }
}
