//! Schedules one short pass at a time for each router. New input overtakes a retry timer.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{
    model::{Depth, RouterId},
    retry::Backoff,
};

/// Each depth has this many places, so that routers that wait for Open vSwitch never hold up a tunnels pass.
const MAX_RUNNING: usize = 24;

#[derive(Debug, Default)]
pub struct Passes(BTreeMap<RouterId, Entry>);

#[derive(Debug)]
struct Entry {
    wanted: Option<Depth>,
    running: Option<Depth>,
    /// When the next full pass is due, if nothing else calls for one.
    timer: Option<Instant>,
    backoff: Backoff,
    /// How many full passes have failed in a row.
    failures: u32,
}

impl Passes {
    fn entry(&mut self, router: RouterId) -> &mut Entry {
        self.0.entry(router).or_insert_with(|| Entry {
            wanted: None,
            running: None,
            timer: None,
            backoff: Backoff::exact(Duration::from_millis(250), Duration::from_secs(15)),
            failures: 0,
        })
    }

    pub fn request(&mut self, router: RouterId, depth: Depth) {
        let entry = self.entry(router);
        entry.wanted = entry.wanted.max(Some(depth));
    }

    /// Asks for a full pass no later than `at`.
    pub fn request_at(&mut self, router: RouterId, at: Instant) {
        let entry = self.entry(router);
        entry.timer = Some(entry.timer.map_or(at, |timer| timer.min(at)));
    }

    pub fn is_running(&self, router: RouterId) -> bool {
        self.0.get(&router).is_some_and(|entry| entry.running.is_some())
    }

    pub fn has_tunnels_pass(&self) -> bool {
        self.0
            .values()
            .any(|entry| entry.wanted == Some(Depth::Tunnels) || entry.running == Some(Depth::Tunnels))
    }

    /// Returns whether routers that have not failed are queueing for full passes.
    pub fn is_backlogged(&self) -> bool {
        let is_queued = |entry: &Entry| {
            entry.wanted == Some(Depth::Full) && entry.running.is_none() && entry.failures == 0
        };
        self.0.values().any(is_queued)
    }

    pub fn has(&self, router: RouterId) -> bool {
        self.0.contains_key(&router)
    }

    pub fn failures(&self, router: RouterId) -> u32 {
        self.0.get(&router).map_or(0, |entry| entry.failures)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.0.values().filter_map(|entry| entry.timer).min()
    }

    /// Routers whose last pass failed go last, and may take only half of the places.
    pub fn start(&mut self, now: Instant) -> Vec<(RouterId, Depth)> {
        let mut running = [0, 0];
        let mut waiting = Vec::new();
        for (&router, entry) in &mut self.0 {
            if entry.timer.take_if(|timer| *timer <= now).is_some() {
                entry.wanted = Some(Depth::Full);
            }
            match (entry.running, entry.wanted) {
                (Some(depth), _) => running[depth as usize] += 1,
                (None, Some(depth)) => waiting.push((router, depth, entry)),
                (None, None) => {}
            }
        }
        waiting.sort_by_key(|(_, _, entry)| entry.failures);
        let mut started = Vec::new();
        for (router, depth, entry) in waiting {
            let limit = if entry.failures == 0 { MAX_RUNNING } else { MAX_RUNNING / 2 };
            if running[depth as usize] < limit {
                running[depth as usize] += 1;
                entry.running = entry.wanted.take();
                if depth == Depth::Full {
                    entry.timer = None;
                }
                started.push((router, depth));
            }
        }
        started
    }

    pub fn finish(&mut self, router: RouterId, has_failed: bool, now: Instant) {
        let entry = self.entry(router);
        let was_full = entry.running.take() == Some(Depth::Full);
        if was_full && has_failed {
            entry.failures += 1;
            let delay = entry.backoff.next_delay();
            self.request_at(router, now + delay);
        } else if was_full {
            entry.failures = 0;
            entry.backoff.reset();
        } else if has_failed {
            // Only a full pass can repair what made a tunnels pass fail.
            entry.wanted = Some(Depth::Full);
        }
    }

    /// Forgets a router whose last pass succeeded and that needs no other. Returns whether it did.
    pub fn forget_if_done(&mut self, router: RouterId) -> bool {
        let is_done = self.0.get(&router).is_none_or(|entry| entry.wanted.is_none() && entry.failures == 0);
        if is_done {
            self.0.remove(&router);
        }
        is_done
    }
}
