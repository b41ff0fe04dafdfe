//! A router's wanted connections, sorted into those that run and those that are left as they are. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{ConnectionId, Invalid, Tunnel};

pub type Refusals = BTreeMap<ConnectionId, Invalid>;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The salt keeps a digest from being a hash of the key alone.
    pub salt: String,
    pub running: BTreeMap<ConnectionId, Running>,
    /// These connections keep whatever definitions and SAs they have.
    pub kept: BTreeSet<ConnectionId>,
    /// These connections are also in `kept`.
    pub refused: Refusals,
}

#[derive(Clone, Debug)]
pub struct Running {
    pub tunnel: Tunnel,
    /// Connections that have the same IKE settings have the same IKE name.
    pub ike_name: String,
    pub child_name: String,
    /// An SA that has no digest in its name was made from other settings than these.
    pub is_outdated: bool,
}

impl Selection {
    pub fn refuse(&mut self, id: ConnectionId, why: Invalid) {
        self.running.remove(&id);
        self.kept.insert(id);
        self.refused.insert(id, why);
    }

    pub fn wants(&self, id: ConnectionId) -> bool {
        self.running.contains_key(&id) || self.kept.contains(&id)
    }

    pub fn tunnels(&self) -> impl Iterator<Item = (ConnectionId, &Tunnel)> {
        self.running.iter().map(|(&id, running)| (id, &running.tunnel))
    }

    /// The running connections that have this IKE name.
    pub fn sharing<'a>(&'a self, ike_name: &'a str) -> impl Iterator<Item = ConnectionId> + 'a {
        self.running.iter().filter(move |(_, running)| running.ike_name == ike_name).map(|(&id, _)| id)
    }
}

#[cfg(test)]
pub mod examples {
    use super::{super::names, *};
    use crate::model::{Settings, examples::*};

    /// Connections are numbered from 1.
    pub fn selection(all: &[Settings]) -> Selection {
        let running = |(n, settings): (u8, &Settings)| {
            let (id, tunnel) = (connection_id(n), tunnel(settings.clone()));
            let (ike_name, child_name) = names::of("salt", id, &tunnel);
            (id, Running { tunnel, ike_name, child_name, is_outdated: false })
        };
        Selection {
            salt: "salt".into(),
            running: (1..).zip(all).map(running).collect(),
            ..Selection::default()
        }
    }

    /// Another connection to the peer of `settings(1)`.
    pub fn sibling() -> Settings {
        Settings { subnets: settings(2).subnets, ..settings(1) }
    }
}
