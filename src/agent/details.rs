//! The details of one router's connections that an operator is shown.

use std::collections::BTreeMap;

use super::tracker::Tracker;
use crate::model::{
    ConnectionId, Details, Profile, Router, RouterId, Sightings, Transit, WarningKind, route_warnings,
};

#[derive(Debug, Default)]
pub struct RouterDetails {
    /// What the supervisor last said. Its warnings count only for connections that are up.
    pub reported: Details,
    pub shown: Details,
    pub sightings: Sightings,
}

impl RouterDetails {
    /// Logs each kind of warning when a connection gets it. A new detail alone does not count.
    pub fn update(
        &mut self,
        id: RouterId,
        router: &Router,
        trackers: &BTreeMap<ConnectionId, Tracker>,
        transit: Option<&Transit>,
        profile: Profile,
    ) {
        let before = std::mem::take(&mut self.shown);
        if trackers.values().any(Tracker::is_loaded) {
            self.shown.daemons.clone_from(&self.reported.daemons);
        }
        for (&connection, tracker) in trackers {
            // Neutron keeps the routes of a disabled connection.
            let subnets = tracker.settings.as_ref().map(|settings| &settings.subnets);
            let mut warnings = subnets.map(|subnets| route_warnings(subnets, transit)).unwrap_or_default();
            // The L3 agent's routers have IPsec policies in place of routes to the peers.
            warnings.retain(|warning| profile == Profile::Ovn || warning.kind != WarningKind::InTheClear);
            if tracker.established().is_some() {
                warnings.extend(self.reported.warnings.get(&connection).into_iter().flatten().cloned());
                self.shown
                    .inherited
                    .extend(self.reported.inherited.get(&connection).map(|&next| (connection, next)));
            }
            let old = before.warnings.get(&connection).map_or(&[][..], Vec::as_slice);
            for warning in warnings.iter().filter(|new| old.iter().all(|old| old.kind != new.kind)) {
                let project = &router.connections[&connection].labels.project;
                tracing::warn!(router = %id, project, %connection, kind = %warning.kind, "{}", warning.detail);
            }
            if !warnings.is_empty() {
                self.shown.warnings.insert(connection, warnings);
            }

            let sender = self.reported.standbys.get(&connection);
            self.shown.standbys.extend(sender.map(|&sender| (connection, sender)));
            match (before.standbys.get(&connection), sender) {
                (None, Some(sender)) => {
                    tracing::info!(router = %id, %connection, %sender, "connection stands by")
                }
                (Some(_), None) => {
                    tracing::info!(router = %id, %connection, "connection no longer stands by")
                }
                _ => {}
            }
        }
    }
}
