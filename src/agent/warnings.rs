//! The warnings about one router's connections.

use std::collections::BTreeMap;

use super::tracker::Tracker;
use crate::model::{ConnectionId, Router, RouterId, Transit, Warnings, route_warnings};

#[derive(Debug, Default)]
pub struct RouterWarnings {
    /// What the supervisor last said of the SAs. It counts only for connections that are up.
    pub of_sas: Warnings,
    pub shown: Warnings,
}

impl RouterWarnings {
    /// Logs each kind of warning when a connection gets it. A new detail alone does not count.
    pub fn update(
        &mut self,
        id: RouterId,
        router: &Router,
        trackers: &BTreeMap<ConnectionId, Tracker>,
        transit: Option<&Transit>,
    ) {
        let before = std::mem::take(&mut self.shown);
        for (&connection, tracker) in trackers {
            // Neutron keeps the routes of a disabled connection.
            let subnets = tracker.settings.as_ref().map(|settings| &settings.subnets);
            let mut warnings = subnets.map(|subnets| route_warnings(subnets, transit)).unwrap_or_default();
            if tracker.established().is_some() {
                warnings.extend(self.of_sas.get(&connection).into_iter().flatten().cloned());
            }
            let old = before.get(&connection).map_or(&[][..], Vec::as_slice);
            for warning in warnings.iter().filter(|new| old.iter().all(|old| old.kind != new.kind)) {
                let project = &router.connections[&connection].labels.project;
                tracing::warn!(router = %id, project, %connection, kind = %warning.kind, "{}", warning.detail);
            }
            if !warnings.is_empty() {
                self.shown.insert(connection, warnings);
            }
        }
    }
}
