//! All that the agent tells of itself: the `Snapshot`, whose fields were released in 0.1.0, and the later `Details`.

use serde::{Deserialize, Serialize};

use crate::model::{
    Cause, ConnectionDetails, ConnectionId, DaemonDetails, Description, Details, Profile, RouterId,
    Successor, Totals, Warning,
    snapshot::{ConnectionState, LinkState, RouterState, Snapshot},
};

/// On the control socket, a client that knows only the snapshot reads this as one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Overview {
    #[serde(flatten)]
    pub snapshot: Snapshot,
    #[serde(default)]
    pub details: Details,
}

impl From<Snapshot> for Overview {
    fn from(snapshot: Snapshot) -> Self {
        Self { snapshot, details: Details::default() }
    }
}

impl Overview {
    pub fn connections(&self) -> impl Iterator<Item = (&RouterState, &ConnectionState)> {
        let routers = self.snapshot.routers.iter();
        routers.flat_map(|router| router.connections.iter().map(move |connection| (router, connection)))
    }

    /// Leaves out the links that the profile does not use.
    pub fn links(&self) -> impl Iterator<Item = (&'static str, &LinkState)> {
        let is_used = |name| self.details.profile == Profile::Ovn || !matches!(name, "ovs" | "southbound");
        self.snapshot.links.named().into_iter().filter(move |&(name, _)| is_used(name))
    }

    pub fn descriptions(&self) -> Vec<Description> {
        let describe = |(router, connection): (&RouterState, &ConnectionState)| Description {
            id: connection.id,
            name: connection.name.clone(),
            peer: connection.peer.clone(),
            project: connection.project.clone(),
            service: connection.service,
            router: router.id,
        };
        self.connections().map(describe).collect()
    }

    /// Leaves out the other connections, and the routers that then have none.
    pub fn retain(&mut self, is_kept: impl Fn(&ConnectionState) -> bool) {
        for router in &mut self.snapshot.routers {
            router.connections.retain(&is_kept);
        }
        self.snapshot.routers.retain(|router| !router.connections.is_empty());
    }

    /// An agent of an earlier release sends none.
    pub fn details_of(&self, id: ConnectionId) -> Option<&ConnectionDetails> {
        self.details.connections.get(&id)
    }

    pub fn cause_of(&self, connection: &ConnectionState) -> Option<Cause> {
        self.details_of(connection.id)
            .and_then(|details| details.cause)
            .or(connection.reason.map(Cause::from))
    }

    /// Returns `None` if the firewall has no counters for the connection, or they could not be read.
    pub fn totals_of(&self, router: RouterId, id: ConnectionId) -> Option<Totals> {
        self.details.counters.get(&router)?.connections.get(&id).copied()
    }

    pub fn warnings_of(&self, id: ConnectionId) -> &[Warning] {
        self.details.warnings.get(&id).map_or(&[], Vec::as_slice)
    }

    /// Returns the connection that sends in this one's place.
    pub fn standby_for(&self, id: ConnectionId) -> Option<ConnectionId> {
        self.details.standbys.get(&id).copied()
    }

    /// Returns `None` unless the connection depends on an inherited SA.
    pub fn successor_of(&self, id: ConnectionId) -> Option<Successor> {
        self.details.inherited.get(&id).copied()
    }

    pub fn daemon_of(&self, id: RouterId) -> Option<&DaemonDetails> {
        self.details.daemons.get(&id)
    }
}
