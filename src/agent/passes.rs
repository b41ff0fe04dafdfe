//! Schedules one short pass at a time for each router. New input overtakes a retry timer.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{
    model::{Depth, RouterId},
    retry::Backoff,
};

/// For each depth, so that routers waiting on Open vSwitch never hold up a look at the tunnels.
const MAX_RUNNING: usize = 24;

#[derive(Debug, Default)]
pub struct Passes(BTreeMap<RouterId, Entry>);

#[derive(Debug)]
struct Entry {
    wanted: Option<Depth>,
    running: Option<Depth>,
    /// Of the next full pass, if nothing else calls for one.
    timer: Option<Instant>,
    backoff: Backoff,
    /// Full passes that have failed in a row.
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

    pub fn request_at(&mut self, router: RouterId, at: Instant) {
        let entry = self.entry(router);
        entry.timer = Some(entry.timer.map_or(at, |timer| timer.min(at)));
    }

    pub fn is_running(&self, router: RouterId) -> bool {
        self.0.get(&router).is_some_and(|entry| entry.running.is_some())
    }

    pub fn is_looking(&self) -> bool {
        self.0.values().any(|entry| [entry.wanted, entry.running].contains(&Some(Depth::Tunnels)))
    }

    /// Whether sound routers are queueing for full passes.
    pub fn is_backlogged(&self) -> bool {
        let is_queued =
            |entry: &Entry| (entry.wanted, entry.running, entry.failures) == (Some(Depth::Full), None, 0);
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
            if running[depth as usize] < if entry.failures == 0 { MAX_RUNNING } else { MAX_RUNNING / 2 } {
                running[depth as usize] += 1;
                entry.running = entry.wanted.take();
                entry.timer.take_if(|_| depth == Depth::Full);
                started.push((router, depth));
            }
        }
        started
    }

    pub fn finish(&mut self, router: RouterId, has_failed: bool, now: Instant) {
        let entry = self.entry(router);
        match (entry.running.take(), has_failed) {
            (Some(Depth::Full), true) => {
                entry.failures += 1;
                let delay = entry.backoff.next_delay();
                self.request_at(router, now + delay);
            }
            (Some(Depth::Full), false) => {
                entry.failures = 0;
                entry.backoff.reset();
            }
            (_, true) => entry.wanted = Some(Depth::Full),
            (_, false) => {}
        }
    }

    /// Forgets a router that has been torn down, unless more has been asked since.
    pub fn retire(&mut self, router: RouterId) {
        if self.0.get(&router).is_some_and(|entry| entry.wanted.is_none() && entry.failures == 0) {
            self.0.remove(&router);
        }
    }
}
