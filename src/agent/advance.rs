//! Turns the state into effects, and says when to look again.

use std::time::Instant;

use super::{events::Effect, hosted::Hosted, state::Agent};
use crate::model::Depth;

/// Enough to keep the server's workers busy, and few enough that a fetch is not stuck behind them.
const MAX_TRANSIT_CALLS: usize = 8;

fn is_due(at: Option<Instant>, now: Instant) -> bool {
    at.is_some_and(|at| at <= now)
}

impl Agent {
    /// Everything that is due. Each effect must be answered with its event.
    pub fn advance(&mut self, now: Instant) -> Vec<Effect> {
        let mut effects = Vec::new();
        if self.fetcher.start(&self.links, now) {
            effects.push(Effect::Fetch);
        }
        if self.fetcher.announcer.start(now) {
            effects.push(Effect::Announce);
        }
        // All routers together, which costs far less than a wake-up for each.
        if now >= self.next_poll {
            self.next_poll = now + self.poll_interval;
            for (&id, _) in
                self.hosted.iter().filter(|(_, hosted)| hosted.is_answering() && !hosted.is_settled)
            {
                self.passes.request(id, Depth::Tunnels);
            }
        }
        for (&id, hosted) in self.hosted.iter_mut().filter(|(_, hosted)| is_due(hosted.wake, now)) {
            hosted.may_have_news = true;
            hosted.judge(id, &self.links, self.passes.failures(id), now);
            for (&connection, tracker) in &mut hosted.trackers {
                effects.extend(tracker.start_lookup(now).map(|name| Effect::Resolve(id, connection, name)));
            }
            let is_free = !self.passes.is_running(id);
            if !hosted.is_negotiating() {
                self.admission.leave(id);
            }
            self.admission.ask(id, hosted.demand(&self.links, now).filter(|_| is_free), now);
            hosted.sleep(&self.links, now);
        }
        while let Some(id) = self.admission.admit(now) {
            if let Some(hosted) = self.hosted.get_mut(&id) {
                hosted.is_admitted = true;
                self.passes.request(id, Depth::Tunnels);
            }
        }

        self.has_started = self.has_started
            || (self.fetcher.last_answer.is_some() && self.hosted.values().all(Hosted::has_had_turn));
        let is_confirmed = self.links.can_call && self.links.neutron.is_up();
        for (id, depth) in self.passes.start(now) {
            effects.push(match self.hosted.get_mut(&id) {
                Some(hosted) => Effect::Converge(hosted.job(id, depth, &self.links, is_confirmed, now)),
                None => Effect::TearDown(id),
            });
        }
        self.fetch_transit(&mut effects, now);
        self.reporter.retry_at.take_if(|at| *at <= now);
        // A tunnel that waits for the server matters more than a status, and fewer reports cost it less.
        let is_server_busy = self.fetching_transit.len() == MAX_TRANSIT_CALLS
            && self
                .fetching_transit
                .iter()
                .filter_map(|id| self.hosted.get(id))
                .any(|hosted| !hosted.is_answering());
        if self.links.can_call
            && !self.fetcher.is_suspect()
            && !(is_server_busy && self.reporter.may_wait(now))
        {
            effects.extend(
                self.reporter
                    .start(self.hosted.values_mut().filter(|hosted| !hosted.is_doubted))
                    .map(Effect::Report),
            );
        }
        effects
    }

    /// Routers that have no ports yet go first, and those whose call has failed last. Each answer costs a pass,
    /// so none is asked for while passes queue up, as when a restart has many daemons to adopt.
    fn fetch_transit(&mut self, effects: &mut Vec<Effect>, now: Instant) {
        if !self.links.can_call || self.fetcher.last_answer.is_none() || self.passes.is_backlogged() {
            return;
        }
        let mut due: Vec<_> = self
            .hosted
            .iter_mut()
            .filter(|(id, hosted)| is_due(hosted.transit.due, now) && !self.fetching_transit.contains(id))
            .collect();
        due.sort_by_key(|(_, hosted)| (hosted.transit.error.is_some(), hosted.transit.details.is_some()));
        for (&id, hosted) in due.into_iter().take(MAX_TRANSIT_CALLS - self.fetching_transit.len()) {
            hosted.transit.due = None;
            self.fetching_transit.insert(id);
            effects.push(Effect::FetchTransit(id));
        }
    }

    /// When `advance` next has work if no event comes. Whatever is overdue after an `advance` at `now`
    /// waits for an event.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let routers = self.hosted.values().flat_map(|hosted| [hosted.wake, hosted.transit.due]);
        let own = [
            self.fetcher.deadline(&self.links),
            self.fetcher.announcer.due,
            self.passes.deadline(),
            self.admission.deadline(),
            Some(self.next_poll),
            self.reporter.retry_at,
            self.reporter.waits_until,
        ];
        routers.chain(own).flatten().filter(|&at| at > now).min()
    }

    /// Whether a look at some router's tunnels is under way.
    pub fn is_looking(&self) -> bool {
        self.passes.is_looking()
    }
}
