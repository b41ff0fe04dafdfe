//! The details of each router's ports, and when to ask the server for them.
//!
//! No cast tells of a change to the external network's MTU or gateway, so details are also refreshed with age.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::routers::RouterTable;
use crate::{
    model::{PortId, RouterId, Transit},
    retry::Backoff,
};

/// This many calls keep the server's workers busy, and are few enough that a fetch is not stuck behind them.
const MAX_CALLS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Urgency {
    /// The router is new or has changed, or the operator has asked.
    Needed,
    /// The details are only old.
    Refresh,
}

#[derive(Clone, Copy, Debug)]
struct NextCall {
    at: Instant,
    urgency: Urgency,
}

/// What is known of one router's ports.
#[derive(Debug)]
pub struct TransitState {
    /// The last good details outlive a failure to fetch newer ones.
    pub details: Option<Arc<Transit>>,
    /// Why the last call failed, if it did.
    pub error: Option<String>,
    /// How many calls have failed in a row.
    failures: u32,
    next_call: Option<NextCall>,
    backoff: Backoff,
}

impl TransitState {
    pub fn new(now: Instant) -> Self {
        Self {
            details: None,
            error: None,
            failures: 0,
            next_call: Some(NextCall { at: now, urgency: Urgency::Needed }),
            backoff: Backoff::exact(Duration::from_secs(1), Duration::from_secs(30)),
        }
    }

    /// During a call, this asks for another after it.
    pub fn request(&mut self, now: Instant) {
        self.next_call = Some(NextCall { at: now, urgency: Urgency::Needed });
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_call.map(|call| call.at)
    }

    fn is_due(&self, urgency: Urgency, now: Instant) -> bool {
        self.next_call.is_some_and(|call| call.urgency == urgency && call.at <= now)
    }

    /// Returns whether the details have changed.
    pub fn set_details(&mut self, details: Box<Transit>) -> bool {
        self.error = None;
        self.failures = 0;
        self.backoff.reset();
        let before = self.details.replace(details.into());
        before != self.details
    }

    /// Returns why the router has no details at all, once a second call has failed too.
    pub fn lasting_error(&self) -> Option<&str> {
        self.error.as_deref().filter(|_| self.details.is_none() && self.failures > 1)
    }

    pub fn has_port(&self, port: PortId) -> bool {
        self.is_external_port(port)
            || self.details.as_ref().is_some_and(|details| details.internal.id == port)
    }

    pub fn is_external_port(&self, port: PortId) -> bool {
        self.details.as_ref().is_some_and(|details| details.external.id == port)
    }
}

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
            transit.next_call = None;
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
                    transit
                        .next_call
                        .get_or_insert(NextCall { at: now + interval, urgency: Urgency::Refresh });
                }
                transit.set_details(details)
            }
            Err(error) => {
                transit.error = Some(error);
                transit.failures += 1;
                let retry = NextCall { at: now + transit.backoff.next_delay(), urgency };
                transit.next_call.get_or_insert(retry);
                // A pass without the details can still look after a daemon that runs.
                transit.details.is_none() && transit.failures == 1
            }
        }
    }

    /// Returns whether every place is taken while some router waits for its call to get a daemon.
    pub fn is_holding_up_tunnels(&self, routers: &RouterTable) -> bool {
        let lacks_daemon =
            |&id: &RouterId| routers.hosted(id).is_some_and(|hosted| !hosted.daemon.is_answering());
        self.open.len() == MAX_CALLS && self.open.keys().any(lacks_daemon)
    }
}
