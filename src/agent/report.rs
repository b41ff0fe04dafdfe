//! Tells the server the difference between what is true and what it has acknowledged, one call at a time.
//!
//! There is no queue: the server does not check who reports, so a late `DOWN` from here would overwrite
//! the `ACTIVE` of the chassis that has the router now.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use uuid::Uuid;

use super::hosted::Hosted;
use crate::{
    model::{ServiceId, ServiceReport, Status},
    retry::Backoff,
};

/// The server updates row by row in one transaction.
const MAX_SERVICES: usize = 100;
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Reporter {
    acknowledged: HashMap<Uuid, Status>,
    in_flight: Option<Vec<(Uuid, Status)>>,
    pub retry_at: Option<Instant>,
    /// Set while reports give way to other calls.
    pub waits_until: Option<Instant>,
    backoff: Backoff,
}

impl Reporter {
    pub fn new() -> Self {
        let backoff = Backoff::exact(Duration::from_millis(500), Duration::from_secs(15));
        Self { acknowledged: HashMap::new(), in_flight: None, retry_at: None, waits_until: None, backoff }
    }

    /// Forgets what the server no longer holds: another chassis may have overwritten it.
    pub fn compare(&mut self, recorded: &BTreeMap<Uuid, Status>) {
        self.acknowledged.retain(|id, status| recorded.get(id) == Some(status));
    }

    /// Calls that hang must not hold reports up for long.
    pub fn may_wait(&mut self, now: Instant) -> bool {
        now < *self.waits_until.get_or_insert(now + LONGEST_WAIT)
    }

    pub fn start<'a>(&mut self, routers: impl Iterator<Item = &'a mut Hosted>) -> Option<Vec<ServiceReport>> {
        self.waits_until = None;
        if self.in_flight.is_some() || self.retry_at.is_some() {
            return None;
        }
        let mut reports = Vec::new();
        for hosted in routers.filter(|hosted| hosted.may_have_news) {
            if reports.len() >= MAX_SERVICES {
                break;
            }
            let before = reports.len();
            reports.extend(hosted.router.services.keys().filter_map(|&service| self.news(hosted, service)));
            hosted.may_have_news = reports.len() > before;
        }
        let entries = reports.iter().flat_map(|report| {
            report
                .connections
                .iter()
                .map(|(id, &status)| (id.0, status))
                .chain([(report.id.0, report.status)])
        });
        self.in_flight = Some(entries.collect()).filter(|_| !reports.is_empty());
        self.in_flight.is_some().then_some(reports)
    }

    fn news(&self, hosted: &Hosted, id: ServiceId) -> Option<ServiceReport> {
        let is_news = |id: Uuid, status: Status| self.acknowledged.get(&id) != Some(&status);
        let status = hosted.service_status(id)?;
        let statuses =
            hosted.trackers_of(id).filter_map(|(id, tracker)| Some((id, tracker.verdict.as_ref()?.status())));
        let connections: BTreeMap<_, _> = statuses.filter(|&(id, status)| is_news(id.0, status)).collect();
        (is_news(id.0, status) || !connections.is_empty()).then_some(ServiceReport {
            id,
            status,
            connections,
        })
    }

    /// A call that failed may still have been carried out, so what it held becomes unknown.
    pub fn finish(&mut self, has_succeeded: bool, now: Instant) {
        let sent = self.in_flight.take().unwrap_or_default();
        if has_succeeded {
            self.acknowledged.extend(sent);
            self.backoff.reset();
        } else {
            for (id, _) in &sent {
                self.acknowledged.remove(id);
            }
            self.retry_at = Some(now + self.backoff.next_delay());
        }
    }
}
