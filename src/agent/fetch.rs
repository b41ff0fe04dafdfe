//! When to ask the server for our routers.
//!
//! A fetch is a write: it binds every unscheduled router to the caller. So it happens only where a cast
//! came or may have been lost, and never because of a removal.

use std::{
    collections::BTreeSet,
    mem,
    time::{Duration, Instant},
};

use super::{
    announce::Announcer,
    doubt::{Absence, Doubt},
    links::Links,
};
use crate::{
    model::{Listing, RouterId},
    retry::Backoff,
};

/// This many casts between two answers are a burst, which is better served by fewer fetches.
const BURST: u32 = 4;
/// For an announcement that is never committed.
const ANNOUNCEMENT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Fetcher {
    due: Option<Instant>,
    in_flight: Option<Request>,
    /// Routers that casts have named since the last fetch began.
    named: BTreeSet<RouterId>,
    backoff: Backoff,
    /// Since the last answer.
    casts: u32,
    pace: Backoff,
    paused_until: Option<Instant>,
    resync_interval: Option<Duration>,
    pub doubt: Doubt,
    /// Something may have moved our routers away since the last answered fetch began.
    is_suspect: bool,
    pub announcer: Announcer,
    pub last_answer: Option<Instant>,
}

#[derive(Debug)]
struct Request {
    began: Instant,
    named: BTreeSet<RouterId>,
    server_knew_us: bool,
    clears_suspicion: bool,
    /// Removed since it began: its answer must not revive them.
    tombstones: BTreeSet<RouterId>,
}

impl Fetcher {
    pub fn new(resync_interval: Option<Duration>) -> Self {
        Self {
            due: None,
            in_flight: None,
            named: BTreeSet::new(),
            backoff: Backoff::exact(Duration::from_millis(500), Duration::from_secs(15)),
            casts: 0,
            pace: Backoff::exact(Duration::from_millis(500), Duration::from_secs(2)),
            paused_until: None,
            resync_interval,
            doubt: Doubt::default(),
            is_suspect: true,
            announcer: Announcer::default(),
            last_answer: None,
        }
    }

    /// During a fetch, this asks for another after it.
    pub fn request(&mut self, at: Instant) {
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }

    pub fn cast(&mut self, routers: impl IntoIterator<Item = RouterId>, now: Instant) {
        self.casts = self.casts.saturating_add(1);
        self.name(routers);
        self.request(now);
    }

    pub fn name(&mut self, routers: impl IntoIterator<Item = RouterId>) {
        self.named.extend(routers);
    }

    /// Holds reports back until a later fetch shows which routers are still ours.
    pub fn suspect(&mut self, now: Instant) {
        self.is_suspect = true;
        if let Some(request) = &mut self.in_flight {
            request.clears_suspicion = false;
        }
        self.request(now);
    }

    pub fn is_suspect(&self) -> bool {
        self.is_suspect
    }

    pub fn bury(&mut self, router: RouterId) {
        self.doubt.let_go(router);
        if let Some(request) = &mut self.in_flight {
            request.tombstones.insert(router);
        }
    }

    pub fn deadline(&self, links: &Links) -> Option<Instant> {
        let due = self.due.filter(|_| self.in_flight.is_none() && links.can_call)?;
        Some(due).max(self.paused_until)
    }

    pub fn start(&mut self, links: &Links, now: Instant) -> bool {
        let is_due = self.deadline(links).is_some_and(|due| due <= now);
        if is_due {
            // Or an API that restarted unnoticed might never send us a cast again.
            let rest = self.last_answer.map(|at| now - at);
            if rest.zip(self.resync_interval).is_some_and(|(rest, interval)| rest >= interval) {
                self.announcer.once(now);
            }
            self.due = None;
            self.in_flight = Some(Request {
                began: now,
                named: mem::take(&mut self.named),
                server_knew_us: links.server_knows_us(now),
                clears_suspicion: true,
                tombstones: BTreeSet::new(),
            });
        }
        is_due
    }

    pub fn failed(&mut self, now: Instant) {
        if let Some(request) = self.in_flight.take() {
            self.named.extend(request.named);
        }
        let delay = self.backoff.next_delay();
        self.request(now + delay);
    }

    /// Strikes the buried routers from `listing`. `held` are the routers that this host has.
    pub fn answered(
        &mut self,
        listing: &mut Listing,
        held: &BTreeSet<RouterId>,
        links: &Links,
        now: Instant,
    ) -> Option<Absence> {
        let request = self.in_flight.take()?;
        self.backoff.reset();
        self.last_answer = Some(now);
        match mem::take(&mut self.casts) {
            BURST.. => self.paused_until = Some(now + self.pace.next_delay()),
            _ => self.pace.reset(),
        }
        self.is_suspect &= !request.clears_suspicion;
        if let Some(interval) = self.resync_interval {
            self.request(now + interval);
        }
        let is_empty = listing.routers.is_empty() && !listing.partial;
        listing.routers.retain(|id, _| !request.tombstones.contains(id));
        if is_empty {
            return Some(self.judge_empty(request, held, links, now));
        }
        self.doubt.dispel();
        if listing.partial {
            self.named.extend(request.named.intersection(held));
            return Some(Absence::MEANINGLESS);
        }
        Some(Absence::Gone)
    }

    /// A server process that has just started knows no agent until that agent's next write, and answers `[]`.
    /// So that answer counts only after an announcement.
    fn judge_empty(
        &mut self,
        request: Request,
        held: &BTreeSet<RouterId>,
        links: &Links,
        now: Instant,
    ) -> Absence {
        self.doubt.heard_nothing(request.began, &request.named, held, links, now);
        if request.server_knew_us && links.server_knows_us(now) {
            let (absence, ask_again) = self.doubt.weigh(request.began, request.named, held, now);
            ask_again.into_iter().for_each(|at| self.request(at));
            return absence;
        }
        self.named.extend(request.named.intersection(held));
        // Without a registration there is nothing to wait for: the next one brings a fetch.
        if links.is_registered() {
            let known_from = links.known_from(now);
            if known_from.is_none() && links.southbound.is_up() {
                self.announcer.before_next_fetch(now);
            }
            self.request(known_from.unwrap_or(now + ANNOUNCEMENT_PATIENCE));
        }
        Absence::MEANINGLESS
    }
}
