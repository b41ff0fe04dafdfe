//! A connection's status, and the reason and detail that explain it.

use std::time::{Duration, Instant};

use super::Tracker;
use crate::model::{Cause, Observed, Reason, Standing, Status, is_any_peer};

/// How long a connection without an SA or a failure keeps its status. It covers a first negotiation, a
/// replaced daemon, and a peer that reauthenticates by hanging up first.
pub(super) const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    /// A connection that is up has no reason.
    pub reason: Option<Reason>,
    pub detail: Option<String>,
    /// The peer has ended the tunnel, for which `reason` has no word.
    is_closed_by_peer: bool,
}

impl Verdict {
    const UP: Self = Self { reason: None, detail: None, is_closed_by_peer: false };

    /// Makes a detail of the parts that are not empty.
    fn because(reason: Reason, parts: &[&str]) -> Self {
        let parts: Vec<_> = parts.iter().copied().filter(|part| !part.is_empty()).collect();
        Self { reason: Some(reason), detail: (!parts.is_empty()).then(|| parts.join("; ")), ..Self::UP }
    }

    pub fn cause(&self) -> Option<Cause> {
        if self.is_closed_by_peer { Some(Cause::PeerClosed) } else { self.reason.map(Cause::from) }
    }

    pub fn status(&self) -> Status {
        self.reason.map_or(Status::Active, Reason::status)
    }
}

/// What the router as a whole contributes to a verdict.
#[derive(Clone, Copy)]
pub struct RouterHealth<'a> {
    pub ports_are_bound: bool,
    /// Why the daemon cannot be asked, once that has lasted.
    pub failure: Option<&'a str>,
}

impl Tracker {
    pub fn status(&self) -> Option<Status> {
        self.verdict.as_ref().map(Verdict::status)
    }

    /// Returns whether the status or its reason has changed. A new detail alone does not count.
    pub fn update_verdict(&mut self, router: RouterHealth, now: Instant) -> bool {
        let Some(verdict) = self.present_verdict(router, now) else { return false };
        let has_changed = self.verdict.as_ref().is_none_or(|old| old.cause() != verdict.cause());
        let standing = Standing { status: verdict.status(), cause: verdict.cause() };
        self.continuity.conclude(standing, verdict.detail.as_deref(), now);
        self.verdict = Some(verdict);
        has_changed
    }

    /// Returns `None` while it is too early to say.
    fn present_verdict(&self, router: RouterHealth, now: Instant) -> Option<Verdict> {
        if !self.is_enabled {
            // A connection counts as disabled once a pass has ended its SAs, or when none can.
            let is_final = self.seen.is_some() || router.failure.is_some();
            return is_final.then(|| Verdict::because(Reason::Disabled, &[]));
        }
        match (&self.invalid, &self.seen) {
            (Some(invalid), _) | (_, Some(Observed::Refused(invalid))) => {
                Some(Verdict::because(Reason::InvalidConfiguration, &[&invalid.0]))
            }
            (None, Some(Observed::Up(_))) => Some(Verdict::UP),
            (None, None) => Some(Verdict::because(Reason::LocalFailure, &[router.failure?])),
            (None, Some(Observed::Down)) if self.tunnel().is_none() => self.verdict_without_address(),
            (None, Some(Observed::Down)) => self.verdict_without_sa(router, now),
        }
    }

    fn verdict_without_address(&self) -> Option<Verdict> {
        Some(match &self.lookup {
            Some(lookup) => Verdict::because(Reason::UnresolvedPeer, &[lookup.error.as_deref()?]),
            None => Verdict::because(
                Reason::InvalidConfiguration,
                &["the external network has no address of the peer's family"],
            ),
        })
    }

    fn verdict_without_sa(&self, router: RouterHealth, now: Instant) -> Option<Verdict> {
        let lookup_error =
            self.lookup.as_ref().and_then(|lookup| lookup.error.as_deref()).unwrap_or_default();
        let because = |reason| Verdict::because(reason, &[lookup_error]);
        let is_grace_over = now >= self.seen_since + GRACE;
        if !router.ports_are_bound {
            is_grace_over.then(|| because(Reason::PortNotBound))
        } else if let Some(failure) = &self.attempts.failure {
            let quote = self.attempts.quote(now).filter(|quote| quote.reason() == failure.reason);
            let quote = quote.map(ToString::to_string).unwrap_or_default();
            Some(Verdict::because(failure.reason, &[lookup_error, &quote, &failure.words]))
        } else if self.initiates() {
            let mut verdict = match self.attempts.fruitless() {
                Some((reason, why)) => Verdict::because(reason, &[lookup_error, why]),
                None => because(Reason::Connecting),
            };
            verdict.is_closed_by_peer =
                verdict.reason != Some(Reason::NoResponse) && self.continuity.was_closed_by_peer();
            is_grace_over.then_some(verdict)
        } else {
            let was_up = self.status() == Some(Status::Active);
            let accepts_any_peer = self.tunnel().is_some_and(|tunnel| is_any_peer(tunnel.peer));
            let why = if accepts_any_peer { "its peer address stands for any peer" } else { "" };
            (is_grace_over || !was_up).then(|| Verdict::because(Reason::WaitingForPeer, &[lookup_error, why]))
        }
    }
}
