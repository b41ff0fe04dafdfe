//! The three rows of the Southbound database that the heartbeat reads, and the one that it writes.

use serde_json::json;
use uuid::Uuid;

use super::{
    dialer::Dialer,
    error::Error,
    replica::{Interest, Replica, set_external_ids},
    session::{Event, Session, Target},
    settings::SouthboundSettings,
    transport::TlsLoader,
};
use crate::model::OvnRelease;

const ID_KEY: &str = "neutron:ovn-vpnagent-id";
const SB_CFG_KEY: &str = "neutron:ovn-vpnagent-sb-cfg";
/// This is too far behind any `nb_cfg`, so Neutron counts the agent as dead, and schedules nothing to it.
pub(crate) const DRAINED: i64 = -2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rows {
    pub nb_cfg: i64,
    pub private: Option<ChassisPrivate>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChassisPrivate {
    pub uuid: Uuid,
    /// The `Chassis` row that this row refers to.
    pub chassis: Option<Chassis>,
    pub agent_id: Option<String>,
    pub sb_cfg: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chassis {
    pub uuid: Uuid,
    pub hostname: String,
}

/// A write sets both of our keys, provided that the row still refers to this chassis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub private: Uuid,
    pub chassis: Uuid,
    pub agent_id: Uuid,
    pub sb_cfg: i64,
}

pub enum LinkEvent {
    RowsChanged,
    /// A write has ended. The value is `false` if the row was no longer as the write expected.
    Written(bool),
}

/// The servers of the Southbound database, as one chassis uses them.
pub struct Southbound {
    dialer: Dialer,
    chassis: String,
}

pub struct Link {
    session: Session,
    replica: Replica,
    chassis: String,
}

impl Southbound {
    pub fn new(settings: &SouthboundSettings, chassis: &str) -> Self {
        let SouthboundSettings { mut remotes, tls, timeout, probe_interval, retry_cap } = settings.clone();
        // Every agent has the same list, and they should not all settle on its first member.
        fastrand::shuffle(&mut remotes);
        let own = |table, columns| Interest { table, columns, named: Some(chassis.to_owned()) };
        let interests = vec![
            Interest { table: "SB_Global", columns: &["nb_cfg", "options"], named: None },
            own("Chassis", &["name", "hostname"]),
            own("Chassis_Private", &["name", "chassis", "external_ids"]),
        ];
        let tls = TlsLoader::new(tls);
        let target = Target { database: "OVN_Southbound", interests, tls, timeout, probe_interval };
        let dialer = Dialer::new("the OVN Southbound database", remotes, retry_cap, target);
        Self { dialer, chassis: chassis.to_owned() }
    }

    /// Calls `waiting` with the cause of the wait, each time that changes.
    pub async fn connect(&mut self, waiting: impl FnMut(String)) -> Link {
        let (session, replica) = self.dialer.connect(waiting).await;
        Link { session, replica, chassis: self.chassis.clone() }
    }

    /// Takes back a link that `error` ended, and returns the cause in full.
    pub fn lost(&mut self, link: Link, error: &Error) -> String {
        self.dialer.lost(link.session, error)
    }
}

impl Link {
    pub fn rows(&self) -> Rows {
        let chassis = self.replica.named("Chassis", &self.chassis);
        let private = self.replica.named("Chassis_Private", &self.chassis).map(|row| ChassisPrivate {
            uuid: row.uuid,
            chassis: chassis
                .filter(|chassis| row.refers_to("chassis", chassis))
                .map(|chassis| Chassis { uuid: chassis.uuid, hostname: chassis.text("hostname").to_owned() }),
            agent_id: row.external_id(ID_KEY).map(str::to_owned),
            sb_cfg: row.external_id(SB_CFG_KEY).map(str::to_owned),
        });
        let nb_cfg = self.replica.rows("SB_Global").find_map(|row| row.integer("nb_cfg")).unwrap_or(0);
        Rows { nb_cfg, private }
    }

    pub(crate) fn ovn_release(&self) -> Option<OvnRelease> {
        let global = self.replica.rows("SB_Global").next()?;
        OvnRelease::from_internal_version(global.entry("options", "northd_internal_version")?)
    }

    pub fn write(&mut self, write: &Write) {
        let keys = [(ID_KEY, write.agent_id.to_string()), (SB_CFG_KEY, write.sb_cfg.to_string())];
        let row =
            json!([["_uuid", "==", ["uuid", write.private]], ["chassis", "==", ["uuid", write.chassis]]]);
        let table = "Chassis_Private";
        let mut operations =
            vec![json!({"op": "mutate", "table": table, "where": row, "mutations": set_external_ids(&keys)})];
        if write.sb_cfg <= DRAINED {
            // Neutron reads this time when our key changes, and would wait `agent_down_time` from it.
            operations
                .push(json!({"op": "update", "table": table, "where": row, "row": {"nb_cfg_timestamp": 0}}));
        }
        self.session.transact(operations);
    }

    /// Waits for the next event, and loses nothing if it is cancelled.
    ///
    /// A refused write ends the link like any other error: this server may be
    /// a read-only standby, and the next one the active.
    pub async fn next(&mut self) -> Result<LinkEvent, Error> {
        match self.session.next().await? {
            Event::Update(update) => self.replica.apply(&update).map(|_| LinkEvent::RowsChanged),
            Event::Transacted(results) => {
                Ok(LinkEvent::Written(results?.first().is_some_and(|result| result["count"] == 1)))
            }
        }
    }
}
