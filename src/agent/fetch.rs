//! When to ask the server for our routers.
//!
//! A fetch is a write: it binds every unscheduled router to the caller. So a removal brings none. It happens
//! where a cast came or may have been lost, on request, and every `resync_interval`.

use std::{
    collections::BTreeSet,
    mem,
    time::{Duration, Instant},
};

use super::{
    announce::Announcer,
    expected::Expected,
    freshness::{Freshness, Occurrence},
    links::Links,
    trust::{Absence, EmptyAnswer, Evidence, Trust},
};
use crate::{
    model::{Listing, Profile, RouterId},
    retry::Backoff,
};

/// This many casts between two answers are a burst, which is better served by fewer fetches.
const BURST: u32 = 4;
/// How long a fetch waits for an announcement that is never committed.
const ANNOUNCEMENT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Fetcher {
    due: Option<Instant>,
    in_flight: Option<Request>,
    /// Casts have named these routers since the last fetch began.
    named: BTreeSet<RouterId>,
    retry_backoff: Backoff,
    casts_since_answer: u32,
    burst_backoff: Backoff,
    paused_until: Option<Instant>,
    resync_interval: Option<Duration>,
    trust: Trust,
    freshness: Freshness,
    expected: Expected,
    pub announcer: Announcer,
    pub last_answer: Option<Instant>,
    /// How long the last answer took.
    last_wait: Duration,
}

#[derive(Debug)]
struct Request {
    began: Instant,
    /// Casts had named these routers when the fetch began.
    named: BTreeSet<RouterId>,
    /// Every server process should have known the agent when the fetch began.
    was_announced: bool,
    /// These routers were removed after the fetch began, so its answer must not revive them.
    removed: BTreeSet<RouterId>,
}

/// What an answer proves of the routers that it does not list.
pub struct Conclusion {
    pub absence: Absence,
    /// Casts had named these routers when the fetch began.
    pub named: BTreeSet<RouterId>,
}

impl Fetcher {
    pub fn new(resync_interval: Option<Duration>) -> Self {
        Self {
            due: None,
            in_flight: None,
            named: BTreeSet::new(),
            retry_backoff: Backoff::exact(Duration::from_millis(500), Duration::from_secs(15)),
            casts_since_answer: 0,
            burst_backoff: Backoff::exact(Duration::from_millis(500), Duration::from_secs(2)),
            paused_until: None,
            resync_interval,
            trust: Trust::Unproven,
            freshness: Freshness::Stale,
            expected: Expected::default(),
            announcer: Announcer::default(),
            last_answer: None,
            last_wait: Duration::ZERO,
        }
    }

    /// During a fetch, this asks for another after it.
    pub fn request(&mut self, at: Instant) {
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }

    pub fn cast_received(&mut self, routers: impl IntoIterator<Item = RouterId>, now: Instant) {
        self.casts_since_answer = self.casts_since_answer.saturating_add(1);
        self.mark_named(routers);
        self.request(now);
    }

    /// Whether a cast has named a router for the fetch that is under way.
    pub fn has_cause(&self) -> bool {
        self.in_flight.as_ref().is_some_and(|request| !request.named.is_empty())
    }

    pub fn mark_named(&mut self, routers: impl IntoIterator<Item = RouterId>) {
        self.named.extend(routers);
    }

    pub fn mark_removed(&mut self, router: RouterId) {
        self.expected.mark_departed([router]);
        if let Some(request) = &mut self.in_flight {
            request.removed.insert(router);
        }
    }

    /// Holds reports back until a later fetch shows which routers are still ours.
    pub fn mark_stale(&mut self, now: Instant) {
        self.freshness = self.freshness.after(Occurrence::Gap);
        self.request(now);
    }

    /// The next `[]` may come from a server process that has not heard of the agent.
    pub fn mark_unproven(&mut self) {
        (self.trust, _) = self.trust.after(Evidence::Introduced);
    }

    pub fn is_fresh(&self) -> bool {
        self.freshness == Freshness::Fresh
    }

    /// Returns whether a router that the last answer did not list is certainly not ours.
    pub fn is_certain(&self) -> bool {
        self.trust == Trust::Complete && self.is_fresh()
    }

    pub fn deadline(&self, links: &Links) -> Option<Instant> {
        if self.in_flight.is_some() || !links.can_call {
            return None;
        }
        let due = self.due?;
        Some(self.paused_until.map_or(due, |until| until.max(due)))
    }

    /// Returns whether to fetch now.
    pub fn start(&mut self, links: &Links, now: Instant) -> bool {
        if self.deadline(links).is_none_or(|due| now < due) {
            return false;
        }
        // Without this, an API that restarted unnoticed might never send us a cast again.
        if let (Some(last_answer), Some(interval)) = (self.last_answer, self.resync_interval)
            && now >= last_answer + interval
        {
            self.announcer.once(now);
        }
        self.due = None;
        self.freshness = self.freshness.after(Occurrence::FetchBegan);
        self.in_flight = Some(Request {
            began: now,
            named: mem::take(&mut self.named),
            was_announced: self.is_announced(links, now),
            removed: BTreeSet::new(),
        });
        true
    }

    /// Returns whether to announce now.
    pub fn start_announcement(&mut self, now: Instant) -> bool {
        let so_far = self.in_flight.as_ref().map_or(Duration::ZERO, |request| now - request.began);
        self.announcer.start(self.last_wait.max(so_far), now)
    }

    pub fn failed(&mut self, now: Instant) {
        if let Some(request) = self.in_flight.take() {
            self.named.extend(request.named);
        }
        self.freshness = self.freshness.after(Occurrence::FetchFailed);
        let delay = self.retry_backoff.next_delay();
        self.request(now + delay);
    }

    /// Strikes the routers that were removed meanwhile from `listing`. This host has those that are `held`.
    pub fn answered(
        &mut self,
        listing: &mut Listing,
        held: &BTreeSet<RouterId>,
        links: &Links,
        now: Instant,
    ) -> Option<Conclusion> {
        let request = self.in_flight.take()?;
        self.last_answer = Some(now);
        self.last_wait = now - request.began;
        self.freshness = self.freshness.after(Occurrence::FetchAnswered);
        self.pace_next_fetch(now);

        let evidence = if listing.partial {
            Evidence::PartialList
        } else if listing.routers.is_empty() && links.profile == Profile::Ovn {
            // The server looks an L3 agent up in its database, so there `[]` is a list like any other.
            Evidence::Empty(EmptyAnswer {
                began: request.began,
                registered_since: links.registered_since().filter(|&since| since <= request.began),
                is_announced: request.was_announced && self.is_announced(links, now),
                is_explained: held.is_subset(&request.named),
            })
        } else {
            Evidence::FullList
        };
        let (trust, absence) = self.trust.after(evidence);
        self.trust = trust;

        if let Evidence::Empty(answer) = evidence {
            self.expected.note_empty_answer(&request.named, held, now);
            if answer.is_announced {
                self.expected.mark_departed(held.iter().copied());
                self.ask_again_while_in_doubt(now);
            } else {
                self.announce_and_ask_again(links, now);
            }
        } else {
            self.expected = Expected::default();
        }
        if absence == Absence::Meaningless {
            // The next answer has to decide on what the casts named.
            self.named.extend(request.named.intersection(held));
        }
        listing.routers.retain(|id, _| !request.removed.contains(id));
        Some(Conclusion { absence, named: request.named })
    }

    fn pace_next_fetch(&mut self, now: Instant) {
        self.retry_backoff.reset();
        if self.casts_since_answer >= BURST {
            self.paused_until = Some(now + self.burst_backoff.next_delay());
        } else {
            self.burst_backoff.reset();
        }
        self.casts_since_answer = 0;
        if let Some(interval) = self.resync_interval {
            self.request(now + interval);
        }
    }

    fn ask_again_while_in_doubt(&mut self, now: Instant) {
        for at in [self.expected.next_fetch(now), self.trust.doubt_ends()].into_iter().flatten() {
            self.request(at);
        }
    }

    fn announce_and_ask_again(&mut self, links: &Links, now: Instant) {
        // Without a registration there is nothing to wait for: the next one brings a fetch.
        if !links.is_registered() {
            return;
        }
        let known_from = self.announcer.known_from(now);
        if known_from.is_none() && links.southbound.is_up() {
            self.announcer.before_next_fetch(now);
        }
        self.request(known_from.unwrap_or(now + ANNOUNCEMENT_TIMEOUT));
    }

    /// Without the Southbound database nothing can be announced, and the last registration has to do.
    fn is_announced(&self, links: &Links, now: Instant) -> bool {
        let has_arrived = self.announcer.known_from(now).is_some_and(|from| from <= now);
        links.is_registered() && (has_arrived || !links.southbound.is_up())
    }
}
