//! One connection: what is wanted of it, what was seen of it, and which order its daemon gets next.

mod attempts;
mod continuity;
mod lookup;
mod reset;
mod verdict;

use std::{net::IpAddr, sync::Arc, time::Instant};

use crate::model::{
    Cause, Established, Failure, HostName, Invalid, Observed, Order, PeerAddress, Reason, Settings, Tunnel,
    Wanted, is_any_peer,
};
use attempts::Attempts;
use continuity::Continuity;
use lookup::Lookup;
use reset::Reset;
use verdict::{GRACE, Verdict};

pub(crate) use reset::ResetOutcome;
pub use verdict::RouterHealth;

#[derive(Debug)]
pub struct Tracker {
    is_enabled: bool,
    /// The last valid settings outlive invalid ones.
    pub settings: Option<Arc<Settings>>,
    /// What is wrong with the server's present settings.
    invalid: Option<Invalid>,
    /// Only a peer that is given by name has a lookup.
    lookup: Option<Lookup>,
    /// What the daemon had at the last pass that was given what is wanted now.
    seen: Option<Observed>,
    /// When the connection last came up or went down.
    seen_since: Instant,
    /// An earlier daemon's SA carries the traffic, and the present one has yet to negotiate.
    is_inherited: bool,
    /// The next attempt is made even if the connection is response-only.
    pub may_initiate_once: bool,
    pub attempts: Attempts,
    /// Until this time, an SA that is still listed does not disprove the last failure.
    failure_stands_until: Instant,
    reset: Reset,
    /// A connection has no verdict until its first attempt has ended.
    pub verdict: Option<Verdict>,
    pub continuity: Continuity,
}

impl Tracker {
    pub fn new(now: Instant) -> Self {
        Self {
            is_enabled: false,
            settings: None,
            invalid: None,
            lookup: None,
            seen: None,
            seen_since: now,
            is_inherited: false,
            may_initiate_once: false,
            attempts: Attempts::new(now),
            failure_stands_until: now,
            reset: Reset::None,
            verdict: None,
            continuity: Continuity::new(now),
        }
    }

    pub fn update(&mut self, is_enabled: bool, settings: &Result<Arc<Settings>, Invalid>, now: Instant) {
        let before = self.wanted();
        self.is_enabled = is_enabled;
        self.invalid = settings.as_ref().err().cloned();
        if let Ok(settings) = settings {
            self.update_lookup(settings, now);
            self.settings = Some(settings.clone());
        }
        let after = self.wanted();
        if after != before {
            self.seen = None;
            self.attempts = Attempts::new(now);
            match (is_enabled, before) {
                (false, _) => self.continuity.expect_drop(Cause::DISABLED, "admin_state_up was set to false"),
                (true, Some(_)) => {
                    self.continuity.expect_drop(Cause::Edited, "an edit ended the SAs of the old settings")
                }
                (true, None) => {}
            }
        }
        if !matches!(after, Some(Wanted::Run(_))) {
            self.reset = Reset::None;
        }
    }

    /// A looked-up address stays for as long as the peer's name and our own addresses do.
    fn update_lookup(&mut self, new: &Settings, now: Instant) {
        let is_unchanged =
            self.settings.as_ref().is_some_and(|old| old.peer == new.peer && old.external == new.external);
        if !is_unchanged {
            self.lookup = match &new.peer {
                PeerAddress::Address(_) => None,
                PeerAddress::Name(name) => Some(Lookup::new(name.clone(), now)),
            };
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

    /// Returns whether this side may begin a negotiation.
    fn initiates(&self) -> bool {
        self.tunnel().is_some_and(|tunnel| tunnel.initiates())
    }

    pub fn established(&self) -> Option<&Established> {
        match &self.seen {
            Some(Observed::Up(established)) => Some(established),
            _ => None,
        }
    }

    fn lacks_own_sa(&self) -> bool {
        self.established().is_none() || self.is_inherited
    }

    pub fn set_inherited(&mut self, is_inherited: bool, now: Instant) {
        if self.is_inherited && !is_inherited {
            self.attempts.has_tried = false;
            self.attempts.retry_now(now);
        }
        self.is_inherited = is_inherited;
    }

    /// Returns whether the daemon has the connection, up or not.
    pub fn is_loaded(&self) -> bool {
        self.established().is_some()
            || (self.is_enabled && self.seen == Some(Observed::Down) && self.tunnel().is_some())
    }

    /// Returns the name to look up, if a lookup is due.
    pub fn start_lookup(&mut self, now: Instant) -> Option<HostName> {
        if now < self.next_lookup()? {
            return None;
        }
        self.lookup.as_mut().map(Lookup::start)
    }

    fn next_lookup(&self) -> Option<Instant> {
        if !self.is_enabled {
            return None;
        }
        self.lookup.as_ref()?.deadline(self.established().is_some())
    }

    /// Returns whether the peer's address has changed.
    pub fn finish_lookup(
        &mut self,
        name: &HostName,
        found: Result<Vec<IpAddr>, String>,
        now: Instant,
    ) -> bool {
        let (Some(lookup), Some(settings)) = (&mut self.lookup, &self.settings) else { return false };
        if lookup.name != *name {
            return false;
        }
        let before = lookup.address;
        let is_silent = matches!(self.attempts.reason(), Some(Reason::NoResponse | Reason::DeadPeer));
        lookup.finish(found, settings.external, is_silent, now);
        let has_changed = lookup.address != before;
        if has_changed {
            self.attempts.due = now;
            self.seen_since = now;
        }
        has_changed
    }

    /// A connection that is up ignores most failures, since it also hears those of others on its IKE SA.
    pub fn failed(&mut self, failure: Failure, now: Instant) {
        self.continuity.hear(failure.reason.into(), &failure.words, now);
        if self.lacks_own_sa() || failure.reason == Reason::DeadPeer {
            self.attempts.failed(failure);
            self.failure_stands_until = now + GRACE;
        }
    }

    /// Returns when the next attempt is due, if there is anything to attempt. Once a connection is up, the
    /// supervisor asks for its other subnets.
    pub fn next_attempt(&self) -> Option<Instant> {
        let is_refused = matches!(self.seen, Some(Observed::Refused(_)));
        let has_peer = || self.tunnel().is_some_and(|tunnel| !is_any_peer(tunnel.peer));
        let may_initiate = self.initiates() || (self.may_initiate_once && has_peer());
        (self.lacks_own_sa() && !is_refused && self.is_enabled && may_initiate).then_some(self.attempts.due)
    }

    pub fn is_attempt_due(&self, now: Instant) -> bool {
        self.next_attempt().is_some_and(|due| due <= now)
    }

    pub fn take_order(&mut self, may_initiate: bool, now: Instant) -> Option<Order> {
        if self.reset == Reset::Requested {
            self.reset = Reset::Ordered;
            self.attempts = Attempts::new(now);
            self.continuity.expect_drop(Cause::Reset, "an operator reset the connection");
            Some(Order::Close)
        } else if may_initiate && self.is_attempt_due(now) {
            self.may_initiate_once = false;
            Some(self.attempts.start(now))
        } else {
            None
        }
    }

    /// The new SA has been listed, so a connection that was never seen without one is still up.
    pub fn interrupted(&mut self, now: Instant) {
        self.continuity.interrupted(now);
        if self.established().is_some() {
            self.continuity.observe(true, now);
        }
    }

    pub fn lose_daemon(&mut self) {
        self.continuity.expect_drop(Cause::LOCAL_FAILURE, "the IPsec daemon ended, or stopped answering");
    }

    /// Takes in what a pass saw, which is `None` if no daemon could be asked.
    pub fn observe(&mut self, seen: Option<Observed>, now: Instant) {
        let before = self.established().is_some();
        let after = matches!(seen, Some(Observed::Up(_)));
        self.may_initiate_once &= !after;
        match seen {
            None => self.lose_daemon(),
            Some(Observed::Refused(_)) => self.continuity.lose_sight(),
            Some(_) => self.continuity.observe(after, now),
        }
        match (before, after) {
            // The next daemon to answer knows nothing of earlier attempts.
            (false, false) if seen.is_none() => self.attempts.due = now,
            (false, false) => {}
            (_, true) if self.is_inherited => {}
            (false, true) => self.attempts.succeeded(now),
            (true, false) => {
                if let Some(settings) = &self.settings {
                    self.attempts.dropped(now - self.seen_since, settings.dpd.action, now);
                }
            }
            // The SA has outlasted the failure, so it was another IKE SA to the same peer that died.
            _ if now > self.failure_stands_until => self.attempts.succeeded(now),
            _ => {}
        }
        if self.seen.is_none() || before != after {
            self.seen_since = now;
        }
        self.seen = seen;
    }

    /// Returns when the verdict may change, or a lookup is due, with no further input.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let grace_ends = self.seen_since + GRACE;
        let is_in_grace = self.seen == Some(Observed::Down) && now < grace_ends;
        [is_in_grace.then_some(grace_ends), self.next_lookup()].into_iter().flatten().min()
    }
}
