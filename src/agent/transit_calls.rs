//! Which routers' ports to ask the server for, a few at a time.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{
    routers::RouterTable,
    transit::{TransitState, Urgency},
};
use crate::model::{RouterId, Transit};

/// This many calls keep the server's workers busy, and are few enough that a fetch is not stuck behind them.
const MAX_CALLS: usize = 8;

/// The open calls of all routers. A call keeps its place until it ends, even if its router has gone.
#[derive(Debug)]
pub struct TransitCalls {
    open: BTreeMap<RouterId, Urgency>,
    refresh_interval: Option<Duration>,
}

impl TransitCalls {
    pub fn new(refresh_interval: Option<Duration>) -> Self {
        Self { open: BTreeMap::new(), refresh_interval }
    }

    /// Returns the routers to ask about now. Those without ports go first, and those whose call has failed go
    /// last. A refresh begins only when no other call is open, so it never takes more than one place.
    pub fn start(&mut self, routers: &mut RouterTable, now: Instant) -> Vec<RouterId> {
        let mut needed = Vec::new();
        let mut refreshable = Vec::new();
        for (id, hosted) in routers.all_hosted_mut() {
            let transit = &mut hosted.transit;
            if transit.is_due(Urgency::Needed, now) && !self.open.contains_key(&id) {
                needed.push((id, transit));
            } else if transit.is_due(Urgency::Refresh, now) && self.open.is_empty() {
                refreshable.push((id, transit));
            }
        }
        if needed.is_empty() {
            let oldest = refreshable.into_iter().min_by_key(|(_, transit)| transit.deadline());
            return self.open_calls(oldest, Urgency::Refresh);
        }
        needed.sort_by_key(|(_, transit)| (transit.error.is_some(), transit.details.is_some()));
        needed.truncate(MAX_CALLS - self.open.len());
        self.open_calls(needed, Urgency::Needed)
    }

    fn open_calls<'a>(
        &mut self,
        routers: impl IntoIterator<Item = (RouterId, &'a mut TransitState)>,
        urgency: Urgency,
    ) -> Vec<RouterId> {
        let mut opened = Vec::new();
        for (id, transit) in routers {
            transit.call_opened();
            self.open.insert(id, urgency);
            opened.push(id);
        }
        opened
    }

    /// Returns whether the result calls for a pass. `transit` is `None` if the router has gone.
    pub fn finish(
        &mut self,
        id: RouterId,
        transit: Option<&mut TransitState>,
        result: Result<Box<Transit>, String>,
        now: Instant,
    ) -> bool {
        let urgency = self.open.remove(&id).unwrap_or(Urgency::Needed);
        let Some(transit) = transit else { return false };
        match result {
            Ok(details) => {
                if let Some(interval) = self.refresh_interval {
                    transit.refresh_at(now + interval);
                }
                transit.set_details(details)
            }
            Err(error) => transit.call_failed(error, urgency, now),
        }
    }

    /// Returns whether every place is taken while some router waits for its call to get a daemon.
    pub fn is_holding_up_tunnels(&self, routers: &RouterTable) -> bool {
        let lacks_daemon =
            |&id: &RouterId| routers.hosted(id).is_some_and(|hosted| !hosted.daemon.is_answering());
        self.open.len() == MAX_CALLS && self.open.keys().any(lacks_daemon)
    }
}
