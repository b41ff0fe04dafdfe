//! Tells the server the difference between what is true and what it has acknowledged, one call at a time.
//!
//! There is no queue: the server does not check who reports, so a late `DOWN` from here would overwrite
//! the `ACTIVE` of the chassis that has the router now.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, Instant},
};

use uuid::Uuid;

use super::{hosted::Hosted, lifecycle::Lifecycle, routers::RouterTable};
use crate::{
    model::{FenceCause, Router, RouterId, ServiceId, ServiceReport, Status},
    retry::Backoff,
};

/// A report is kept to about this size, because the server updates row by row in one transaction.
const MAX_SERVICES: usize = 100;
/// Reports give way to other calls for no longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// This long after a router's arrival its statuses are sent again, since its last owner's reports may be late.
/// Reading them would take a fetch, which could strand a router that someone else is moving.
const REPEATS: [Duration; 3] = [Duration::from_secs(10), Duration::from_secs(30), Duration::from_secs(90)];

#[derive(Debug)]
pub struct Reporter {
    acknowledged: HashMap<Uuid, Status>,
    /// Some status of each of these routers may differ from what the server has acknowledged.
    changed: BTreeSet<RouterId>,
    in_flight: Option<HashMap<Uuid, Status>>,
    retry_at: Option<Instant>,
    /// Until when reports give way to other calls, while they do.
    waits_until: Option<Instant>,
    backoff: Backoff,
    repeats: BTreeSet<(Instant, RouterId)>,
}

impl Reporter {
    pub fn new() -> Self {
        Self {
            acknowledged: HashMap::new(),
            changed: BTreeSet::new(),
            in_flight: None,
            retry_at: None,
            waits_until: None,
            backoff: Backoff::exact(Duration::from_millis(500), Duration::from_secs(15)),
            repeats: BTreeSet::new(),
        }
    }

    pub fn mark_changed(&mut self, router: RouterId) {
        self.changed.insert(router);
    }

    pub fn repeat_later(&mut self, router: RouterId, now: Instant) {
        self.repeats.extend(REPEATS.map(|delay| (now + delay, router)));
    }

    /// Forgets what the server no longer holds, since another chassis may have overwritten it.
    pub fn compare(&mut self, recorded: &BTreeMap<Uuid, Status>) {
        self.acknowledged.retain(|id, status| recorded.get(id) == Some(status));
    }

    pub fn forget(&mut self, id: RouterId, router: &Router) {
        self.changed.remove(&id);
        let services = router.services.keys().map(|service| service.0);
        for object in services.chain(router.connections.keys().map(|connection| connection.0)) {
            self.acknowledged.remove(&object);
            if let Some(sent) = &mut self.in_flight {
                sent.remove(&object);
            }
        }
    }

    /// Returns whether reports can still give way. Calls that hang must not hold them up for long.
    pub fn may_wait(&mut self, now: Instant) -> bool {
        let until = *self.waits_until.get_or_insert(now + LONGEST_WAIT);
        now < until
    }

    pub fn deadlines(&self) -> [Option<Instant>; 3] {
        [self.retry_at, self.waits_until, self.repeats.first().map(|&(at, _)| at)]
    }

    /// Returns the next report, if one is due. It covers only routers that the server lists, and no fenced one.
    pub fn start(
        &mut self,
        routers: &RouterTable,
        fences: &BTreeMap<RouterId, FenceCause>,
        now: Instant,
    ) -> Option<Vec<ServiceReport>> {
        self.waits_until = None;
        if self.in_flight.is_some() || self.retry_at.is_some_and(|at| now < at) {
            return None;
        }
        while let Some(&(_, id)) = self.repeats.first().filter(|(at, _)| *at <= now) {
            self.repeats.pop_first();
            if let Some(hosted) = routers.hosted(id) {
                self.forget(id, &hosted.router);
                self.mark_changed(id);
            }
        }
        let mut reports = Vec::new();
        let mut unchanged = Vec::new();
        for &id in self.changed.iter().filter(|id| !fences.contains_key(id)) {
            if reports.len() >= MAX_SERVICES {
                break;
            }
            let Lifecycle::Listed(hosted) = routers.lifecycle(id) else { continue };
            let before = reports.len();
            reports.extend(
                hosted.router.services.keys().filter_map(|&service| self.difference(hosted, service)),
            );
            if reports.len() == before {
                unchanged.push(id);
            }
        }
        for id in unchanged {
            self.changed.remove(&id);
        }
        if reports.is_empty() {
            return None;
        }
        let mut sent = HashMap::new();
        for report in &reports {
            sent.insert(report.id.0, report.status);
            sent.extend(report.connections.iter().map(|(id, &status)| (id.0, status)));
        }
        self.in_flight = Some(sent);
        Some(reports)
    }

    fn difference(&self, hosted: &Hosted, id: ServiceId) -> Option<ServiceReport> {
        let differs = |id: Uuid, status: Status| self.acknowledged.get(&id) != Some(&status);
        let status = hosted.service_status(id)?;
        let statuses = hosted.trackers_of(id).filter_map(|(id, tracker)| Some((id, tracker.status()?)));
        let connections: BTreeMap<_, _> = statuses.filter(|&(id, status)| differs(id.0, status)).collect();
        let is_worth_sending = differs(id.0, status) || !connections.is_empty();
        is_worth_sending.then_some(ServiceReport { id, status, connections })
    }

    /// A call that failed may still have been carried out, so what it held becomes unknown.
    pub fn finish(&mut self, has_succeeded: bool, now: Instant) {
        let sent = self.in_flight.take().unwrap_or_default();
        if has_succeeded {
            self.acknowledged.extend(sent);
            self.retry_at = None;
            self.backoff.reset();
        } else {
            self.acknowledged.retain(|id, _| !sent.contains_key(id));
            self.retry_at = Some(now + self.backoff.next_delay());
        }
    }
}
