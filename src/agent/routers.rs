//! The `Lifecycle` of every router. One that is absent takes no room.

use std::{collections::BTreeMap, time::Instant};

use super::{
    hosted::Hosted,
    lifecycle::{Change, Lifecycle},
};
use crate::model::RouterId;

#[derive(Debug, Default)]
pub struct RouterTable(BTreeMap<RouterId, Lifecycle>);

impl RouterTable {
    pub fn apply(&mut self, id: RouterId, change: Change, now: Instant) {
        let before = self.0.remove(&id).unwrap_or_default();
        let after = before.after(change, now);
        if !matches!(after, Lifecycle::Absent) {
            self.0.insert(id, after);
        }
    }

    pub fn lifecycle(&self, id: RouterId) -> &Lifecycle {
        self.0.get(&id).unwrap_or(&Lifecycle::Absent)
    }

    pub fn iter(&self) -> impl Iterator<Item = (RouterId, &Lifecycle)> {
        self.0.iter().map(|(&id, lifecycle)| (id, lifecycle))
    }

    pub fn ids_where(&self, is_chosen: fn(&Lifecycle) -> bool) -> impl Iterator<Item = RouterId> {
        self.iter().filter(move |(_, lifecycle)| is_chosen(lifecycle)).map(|(id, _)| id)
    }

    pub fn hosted(&self, id: RouterId) -> Option<&Hosted> {
        self.0.get(&id)?.hosted()
    }

    pub fn hosted_mut(&mut self, id: RouterId) -> Option<&mut Hosted> {
        self.0.get_mut(&id)?.hosted_mut()
    }

    pub fn all_hosted(&self) -> impl Iterator<Item = (RouterId, &Hosted)> {
        self.0.iter().filter_map(|(&id, lifecycle)| Some((id, lifecycle.hosted()?)))
    }

    pub fn all_hosted_mut(&mut self) -> impl Iterator<Item = (RouterId, &mut Hosted)> {
        self.0.iter_mut().filter_map(|(&id, lifecycle)| Some((id, lifecycle.hosted_mut()?)))
    }
}
