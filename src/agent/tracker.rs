//! One connection: what is wanted of it, what was seen of it, and the verdict that follows.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{attempts::Attempts, lookup::Lookup};
use crate::model::{
    Established, HostName, Initiator, Invalid, Observed, Order, PeerAddress, Reason, Settings, Status,
    Tunnel, Wanted,
};

/// How long a connection without an SA or a failure keeps its status. It covers a first negotiation, a
/// replaced daemon, and a peer that reauthenticates by hanging up first.
pub const SETTLE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    /// `None` if the connection is up.
    pub reason: Option<Reason>,
    pub detail: Option<String>,
}

impl Verdict {
    pub fn status(&self) -> Status {
        self.reason.map_or(Status::Active, Reason::status)
    }
}

/// What the router as a whole contributes to a verdict.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub ports_are_bound: bool,
    /// Why the daemon cannot be asked, once that has lasted.
    pub failure: Option<&'a str>,
}

#[derive(Debug)]
pub struct Tracker {
    is_enabled: bool,
    /// The last valid ones.
    pub settings: Option<Arc<Settings>>,
    /// What is wrong with the server's present settings.
    fault: Option<Invalid>,
    pub lookup: Option<Lookup>,
    /// By a pass that was given what is wanted now.
    seen: Option<Observed>,
    /// When it last came up or went down.
    seen_since: Instant,
    pub attempts: Attempts,
    /// Until then, an SA that is still listed does not disprove the last failure.
    failure_stands: Instant,
    must_close: bool,
    /// `None` until the first attempt has ended.
    pub verdict: Option<Verdict>,
    pub since: Instant,
}

impl Tracker {
    pub fn new(now: Instant) -> Self {
        Self {
            is_enabled: false,
            settings: None,
            fault: None,
            lookup: None,
            seen: None,
            seen_since: now,
            attempts: Attempts::new(now),
            failure_stands: now,
            must_close: false,
            verdict: None,
            since: now,
        }
    }

    pub fn update(&mut self, is_enabled: bool, settings: &Result<Arc<Settings>, Invalid>, now: Instant) {
        let before = self.wanted();
        self.is_enabled = is_enabled;
        self.fault = settings.as_ref().err().cloned();
        if let Ok(settings) = settings {
            let external = self.settings.replace(settings.clone()).map(|old| old.external);
            self.lookup = match &settings.peer {
                PeerAddress::Address(_) => None,
                PeerAddress::Name(name) => {
                    let known = self
                        .lookup
                        .take()
                        .filter(|known| known.name == *name && external == Some(settings.external));
                    known.or_else(|| Some(Lookup::new(name.clone(), now)))
                }
            };
        }
        if self.wanted() != before {
            (self.seen, self.attempts) = (None, Attempts::new(now));
        }
    }

    pub fn tunnel(&self) -> Option<Tunnel> {
        let settings = self.settings.clone()?;
        let peer = match &settings.peer {
            PeerAddress::Address(address) => *address,
            PeerAddress::Name(_) => self.lookup.as_ref()?.address?,
        };
        Some(Tunnel { local: settings.external.facing(peer)?, peer, settings })
    }

    pub fn wanted(&self) -> Option<Wanted> {
        self.is_enabled.then(|| self.tunnel().map_or(Wanted::Keep, Wanted::Run))
    }

    pub fn established(&self) -> Option<&Established> {
        match &self.seen {
            Some(Observed::Up(established)) => Some(established),
            _ => None,
        }
    }

    /// Whether its daemon has it, up or not.
    pub fn is_loaded(&self) -> bool {
        self.established().is_some()
            || (self.is_enabled && self.seen == Some(Observed::Down) && self.tunnel().is_some())
    }

    pub fn start_lookup(&mut self, now: Instant) -> Option<HostName> {
        let is_up = self.established().is_some();
        let lookup = self.lookup.as_mut().filter(|_| self.is_enabled)?;
        lookup.start(is_up, now).then(|| lookup.name.clone())
    }

    /// Returns whether the peer's address has changed.
    pub fn resolved(&mut self, name: &HostName, found: Result<Vec<IpAddr>, String>, now: Instant) -> bool {
        let (Some(lookup), Some(settings)) = (&mut self.lookup, &self.settings) else { return false };
        let before = lookup.address;
        if lookup.name == *name {
            let is_silent = matches!(self.attempts.failure, Some(Reason::NoResponse | Reason::DeadPeer));
            lookup.finish(found, settings.external, is_silent, now);
        }
        if lookup.address != before {
            (self.attempts.due, self.seen_since) = (now, now);
        }
        lookup.address != before
    }

    pub fn hurry(&mut self, now: Instant) {
        self.attempts.hurry(now);
    }

    pub fn reset(&mut self) {
        self.must_close = self.is_enabled;
    }

    /// A connection that is up hears of the failures of others on its IKE SA, too.
    pub fn failed(&mut self, reason: Reason, now: Instant) {
        if self.established().is_none() || reason == Reason::DeadPeer {
            self.attempts.failed(reason);
            self.failure_stands = now + SETTLE;
        }
    }

    /// When the next attempt is due, if there is anything to attempt.
    pub fn next_attempt(&self) -> Option<Instant> {
        let is_lacking = match &self.seen {
            Some(Observed::Up(established)) => !established.missing_pairs.is_empty(),
            Some(Observed::Refused(_)) => false,
            Some(Observed::Down) | None => true,
        };
        let initiates = |tunnel: Tunnel| tunnel.settings.initiator == Initiator::BiDirectional;
        (is_lacking && self.is_enabled && self.tunnel().is_some_and(initiates)).then_some(self.attempts.due)
    }

    pub fn take_order(&mut self, may_initiate: bool, now: Instant) -> Option<Order> {
        if std::mem::take(&mut self.must_close) {
            self.attempts = Attempts::new(now);
            return Some(Order::Close);
        }
        (may_initiate && self.next_attempt().is_some_and(|due| due <= now)).then(|| self.attempts.start(now))
    }

    /// `seen` is `None` if no daemon could be asked.
    pub fn observe(&mut self, seen: Option<Observed>, now: Instant) {
        let lacked = self.established().map(|established| !established.missing_pairs.is_empty());
        let lacks = match &seen {
            Some(Observed::Up(established)) => Some(!established.missing_pairs.is_empty()),
            _ => None,
        };
        match (lacked, lacks, &self.settings) {
            (None, Some(_), _) => {
                self.attempts.succeeded();
                self.attempts.due = now;
            }
            (Some(_), None, Some(settings)) | (Some(false), Some(true), Some(settings)) => {
                self.attempts.dropped(now - self.seen_since, settings.dpd.action, now);
            }
            // Another IKE SA to the same peer died, not ours.
            (Some(_), Some(_), _) if now > self.failure_stands => self.attempts.failure = None,
            _ if seen.is_none() => self.attempts.due = now,
            _ => {}
        }
        if self.seen.is_none() || lacked != lacks {
            self.seen_since = now;
        }
        self.seen = seen;
    }

    /// When the verdict may change, or a lookup is due, with no further input.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let settles =
            Some(self.seen_since + SETTLE).filter(|&at| at > now && self.seen == Some(Observed::Down));
        let lookup = self.lookup.as_ref().filter(|_| self.is_enabled);
        settles
            .into_iter()
            .chain(lookup.and_then(|lookup| lookup.deadline(self.established().is_some())))
            .min()
    }

    /// Returns whether the status or its reason has changed.
    pub fn judge(&mut self, surroundings: Surroundings, now: Instant) -> bool {
        let Some(verdict) = self.weigh(surroundings, now) else { return false };
        let has_changed = self.verdict.as_ref().is_none_or(|old| old.reason != verdict.reason);
        if has_changed {
            self.since = now;
        }
        self.verdict = Some(verdict);
        has_changed
    }

    /// `None` while it is too early to say.
    fn weigh(&self, surroundings: Surroundings, now: Instant) -> Option<Verdict> {
        let because = |reason, detail: Option<&str>| {
            Some(Verdict { reason: Some(reason), detail: detail.map(Into::into) })
        };
        if !self.is_enabled {
            // Not before a pass has ended its SAs, unless none can.
            return (self.seen.is_some() || surroundings.failure.is_some())
                .then(|| because(Reason::Disabled, None))?;
        }
        let lookup_error = self.lookup.as_ref().and_then(|lookup| lookup.error.as_deref());
        match (&self.fault, &self.seen) {
            (Some(invalid), _) | (_, Some(Observed::Refused(invalid))) => {
                because(Reason::InvalidConfiguration, Some(&invalid.0))
            }
            (_, Some(Observed::Up(_))) => Some(Verdict { reason: None, detail: None }),
            (_, None) => because(Reason::LocalFailure, Some(surroundings.failure?)),
            _ if self.tunnel().is_none() => match self.lookup {
                Some(_) => because(Reason::UnresolvedPeer, Some(lookup_error?)),
                None => because(
                    Reason::InvalidConfiguration,
                    Some("the external network has no address of the peer's family"),
                ),
            },
            _ => because(self.why_down(surroundings, now)?, lookup_error),
        }
    }

    fn why_down(&self, surroundings: Surroundings, now: Instant) -> Option<Reason> {
        let has_settled = now >= self.seen_since + SETTLE;
        let responds_only = self.settings.as_ref()?.initiator == Initiator::ResponseOnly;
        let was_up = self.verdict.as_ref().is_some_and(|verdict| verdict.reason.is_none());
        match self.attempts.failure {
            _ if !surroundings.ports_are_bound => has_settled.then_some(Reason::PortNotBound),
            Some(reason) => Some(reason),
            None if responds_only => (has_settled || !was_up).then_some(Reason::WaitingForPeer),
            None => has_settled.then_some(Reason::Connecting),
        }
    }
}
