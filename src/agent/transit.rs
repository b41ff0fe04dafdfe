//! The details of each router's ports, and when to ask the server for them.
//!
//! No cast tells of a change to the external network's MTU or gateway, so details are also refreshed with age.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    model::{PortId, Transit},
    retry::Backoff,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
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

    pub fn is_due(&self, urgency: Urgency, now: Instant) -> bool {
        self.next_call.is_some_and(|call| call.urgency == urgency && call.at <= now)
    }

    pub fn call_opened(&mut self) {
        self.next_call = None;
    }

    /// A call that was asked for in the meantime stands.
    pub fn refresh_at(&mut self, at: Instant) {
        self.next_call.get_or_insert(NextCall { at, urgency: Urgency::Refresh });
    }

    /// Returns whether the failure calls for a pass: one without details can still look after a daemon that runs.
    pub fn call_failed(&mut self, error: String, urgency: Urgency, now: Instant) -> bool {
        self.error = Some(error);
        self.failures += 1;
        let retry = NextCall { at: now + self.backoff.next_delay(), urgency };
        self.next_call.get_or_insert(retry);
        self.details.is_none() && self.failures == 1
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
