//! Collects what the history is to be told.

use std::{mem, time::Instant};

use super::hosted::Hosted;
use crate::model::{Change, ChangeKind, Connection, Description, Entry, Router, RouterId, Settings};

/// A core whose journal nobody takes keeps none.
#[derive(Debug, Default)]
pub struct Journal(Option<Vec<Entry>>);

impl Journal {
    pub fn add(&mut self, entry: Entry) {
        if let Some(entries) = &mut self.0 {
            entries.push(entry);
        }
    }

    /// Returns the entries since the last call. None are kept before the first.
    pub fn take(&mut self) -> Vec<Entry> {
        self.0.replace(Vec::new()).unwrap_or_default()
    }

    pub fn list(&mut self, id: RouterId, router: &Router) {
        let describe = |(&connection_id, connection): (_, &Connection)| Description {
            id: connection_id,
            name: connection.labels.name.clone(),
            peer: connection.settings.as_ref().ok().map(|settings| settings.peer.to_string()),
            project: connection.labels.project.clone(),
            service: connection.service,
            router: id,
        };
        self.add(Entry::Listed(id, router.connections.iter().map(describe).collect()));
    }

    /// Takes over the changes of each of the router's connections.
    pub fn collect(&mut self, hosted: &mut Hosted) {
        for (&connection, tracker) in &mut hosted.trackers {
            for (time, change) in mem::take(&mut tracker.continuity.changes) {
                self.add(Entry::Changed(connection, time, change));
            }
        }
    }
}

impl Hosted {
    /// Notes an edit for each connection that `new` changes.
    pub fn note_edits(&mut self, new: &Router, now: Instant) {
        if !self.speaks() {
            return;
        }
        for (id, tracker) in &mut self.trackers {
            let Some((before, after)) = self.router.connections.get(id).zip(new.connections.get(id)) else {
                continue;
            };
            let mut fields = match (&before.settings, &after.settings) {
                (Ok(before), Ok(after)) => edited_settings(before, after),
                (before, after) => Vec::from_iter((before != after).then_some("settings")),
            };
            fields.extend((self.router.enables(before) != new.enables(after)).then_some("admin_state_up"));
            fields.extend((before.labels.name != after.labels.name).then_some("name"));
            if !fields.is_empty() {
                let change = Change::Act(ChangeKind::Edit, format!("changed: {}", fields.join(", ")));
                tracker.continuity.changes.push((now, change));
            }
        }
    }
}

/// Only the names are given, since one of the values is the key.
fn edited_settings(before: &Settings, after: &Settings) -> Vec<&'static str> {
    let Settings { external, peer, local_id, peer_id, psk, subnets, initiator, mtu, dpd, ike, ipsec } =
        before;
    let fields = [
        ("external address", *external != after.external),
        ("peer_address", *peer != after.peer),
        ("local_id", *local_id != after.local_id),
        ("peer_id", *peer_id != after.peer_id),
        ("psk", *psk != after.psk),
        ("local subnets", subnets.local() != after.subnets.local()),
        ("peer subnets", subnets.peer() != after.subnets.peer()),
        ("initiator", *initiator != after.initiator),
        ("mtu", *mtu != after.mtu),
        ("dpd", *dpd != after.dpd),
        ("IKE policy", *ike != after.ike),
        ("IPsec policy", *ipsec != after.ipsec),
    ];
    fields.into_iter().filter(|&(_, has_changed)| has_changed).map(|(name, _)| name).collect()
}
