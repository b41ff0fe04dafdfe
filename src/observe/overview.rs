//! The snapshot together with what it has no field for, and the JSON of both.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    logging::needs_escape,
    model::{
        ConnectionId, DaemonDetails, Details, FenceCause, RouterId, Successor, Warning,
        snapshot::{ConnectionState, LinkStates, Snapshot},
    },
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

/// `schemas/status.json` describes this.
#[derive(Serialize)]
struct Printed<'a> {
    version: &'a str,
    host: &'a str,
    ready: bool,
    drained: bool,
    problem: &'a Option<String>,
    links: &'a LinkStates,
    last_sync: Option<Timestamp>,
    heartbeat_lag: u64,
    routers: Vec<PrintedRouter<'a>>,
    unlisted_routers: &'a [RouterId],
}

#[derive(Serialize)]
struct PrintedRouter<'a> {
    id: RouterId,
    problem: &'a Option<String>,
    fenced: Option<FenceCause>,
    daemon: Option<&'a DaemonDetails>,
    connections: Vec<PrintedConnection<'a>>,
}

#[derive(Serialize)]
struct PrintedConnection<'a> {
    #[serde(flatten)]
    state: &'a ConnectionState,
    warnings: &'a [Warning],
    standby_for: Option<ConnectionId>,
    inherited: Option<Successor>,
}

impl Overview {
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

    /// serde_json leaves DEL, the C1 controls and the marks that reorder text as they are, so they become `\u`
    /// escapes here: a parser reads the same value, and a terminal shows it as text.
    pub fn json(&self) -> serde_json::Result<String> {
        let mut json = String::new();
        for character in serde_json::to_string_pretty(&self.printed())?.chars() {
            // Only the layout has line ends, since serde_json escapes those in strings.
            if character != '\n' && needs_escape(character) {
                json += &format!("\\u{:04x}", u32::from(character));
            } else {
                json.push(character);
            }
        }
        Ok(json + "\n")
    }

    fn printed(&self) -> Printed<'_> {
        let snapshot = &self.snapshot;
        let connection = |state| PrintedConnection {
            state,
            warnings: self.warnings_of(state.id),
            standby_for: self.standby_for(state.id),
            inherited: self.successor_of(state.id),
        };
        let routers = snapshot.routers.iter().map(|router| PrintedRouter {
            id: router.id,
            problem: &router.problem,
            fenced: self.details.fences.get(&router.id).copied(),
            daemon: self.daemon_of(router.id),
            connections: router.connections.iter().map(connection).collect(),
        });
        Printed {
            version: &snapshot.version,
            host: &snapshot.host,
            ready: snapshot.ready,
            drained: self.details.is_drained,
            problem: &snapshot.problem,
            links: &snapshot.links,
            last_sync: snapshot.last_sync,
            heartbeat_lag: snapshot.heartbeat_lag,
            routers: routers.collect(),
            unlisted_routers: &snapshot.unlisted_routers,
        }
    }
}
