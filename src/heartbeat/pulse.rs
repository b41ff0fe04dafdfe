//! Decides from the rows as they are now what to write, and what to tell the agent. No I/O.

use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};
use uuid::{Uuid, uuid};

use crate::{
    model::{Registration, SouthboundEvent},
    ovsdb::southbound::{Chassis, ChassisPrivate, Rows, Write},
    retry::Backoff,
};

/// Every agent in the cloud sees the same bump, so each answers at a random moment within this.
pub const SPREAD: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const CHASSIS_NAMESPACE: Uuid = uuid!("e1ce3b12-b1e0-4c81-ba27-07c0fec9c12b");

/// The id that the Python agent has on this chassis. Neutron binds routers to it.
fn agent_id(chassis: &str) -> Uuid {
    // Python takes more spellings for a UUID than the uuid crate does.
    let digits = chassis.replace("urn:", "").replace("uuid:", "").trim_matches(['{', '}']).replace('-', "");
    let chassis =
        Uuid::try_parse(&digits).unwrap_or_else(|_| Uuid::new_v5(&CHASSIS_NAMESPACE, chassis.as_bytes()));
    Uuid::new_v5(&chassis, b"vpn_agent")
}

#[derive(Debug, Default, PartialEq)]
pub struct Step {
    pub events: Vec<SouthboundEvent>,
    /// Its outcome goes to [`Pulse::written`].
    pub write: Option<Write>,
    /// When to step again, even if nothing happens.
    pub wake: Option<Instant>,
}

/// What the agent was last told on this connection.
#[derive(PartialEq)]
enum Standing {
    Unknown,
    NoChassis,
    NoKeys,
    Registered { private: Uuid, chassis: Chassis },
}

struct InFlight {
    alerts: bool,
}

pub struct Pulse {
    chassis: String,
    agent_id: Uuid,
    standing: Standing,
    /// The `Chassis_Private` row as last seen, and the `Chassis` that it referred to.
    reference: Option<(Uuid, Option<Uuid>)>,
    /// Neutron may have dropped the agent or marked it down. It looks again only when the value
    /// of sb-cfg changes.
    must_alert: bool,
    in_flight: Option<InFlight>,
    /// A write has been committed since we last were not registered.
    committed: bool,
    lag: Option<u64>,
    lapsing: bool,
    answer_at: Option<Instant>,
    /// Slows registrations that do not stick.
    pace: Backoff,
    register_at: Option<Instant>,
}

impl Pulse {
    pub fn new(chassis: &str) -> Self {
        Self {
            chassis: chassis.to_owned(),
            agent_id: agent_id(chassis),
            standing: Standing::Unknown,
            reference: None,
            must_alert: false,
            in_flight: None,
            committed: false,
            lag: None,
            lapsing: false,
            answer_at: None,
            pace: Backoff::exact(FIRST_RETRY, SPREAD),
            register_at: None,
        }
    }

    /// `delay` is how long a bump that is first seen now waits for its answer.
    pub fn step(&mut self, rows: &Rows, now: Instant, delay: Duration) -> Step {
        let mut step = Step::default();
        if let Some(private) = &rows.private {
            let reference = (private.uuid, private.chassis.as_ref().map(|chassis| chassis.uuid));
            // Neutron marks the agent down when the row loses its chassis.
            let old = self.reference.replace(reference);
            self.must_alert |= old.is_some_and(|old| old.0 == reference.0 && old.1 != reference.1);
        }
        // A write without a chassis would show the agent alive, on a host that carries nothing.
        let Some(private @ ChassisPrivate { chassis: Some(chassis), .. }) = &rows.private else {
            self.unregister(Standing::NoChassis, &mut step);
            return step;
        };

        let sb_cfg = private.sb_cfg.as_ref().and_then(|text| text.parse::<i64>().ok());
        let has_keys = private.agent_id == Some(self.agent_id.to_string()) && sb_cfg.is_some();
        if let Some(sb_cfg) = sb_cfg {
            self.report_lag(rows.nb_cfg.saturating_sub(sb_cfg).try_into().unwrap_or(0), &mut step);
        }
        if !has_keys || self.must_alert {
            self.unregister(Standing::NoKeys, &mut step);
        }
        if self.in_flight.is_some() {
            return step;
        }

        let current = sb_cfg == Some(rows.nb_cfg);
        let registered = has_keys && !self.must_alert && (current || self.committed);
        if registered {
            self.register(private, chassis, &mut step);
        }
        let due = match (registered, current) {
            (true, true) => {
                self.answer_at = None;
                return step;
            }
            (true, false) => *self.answer_at.get_or_insert(now + delay),
            (false, _) => self.register_at.unwrap_or(now),
        };
        if now < due {
            step.wake = Some(due);
            return step;
        }

        if !registered {
            if now > due + SPREAD {
                self.pace.reset();
            }
            self.register_at = Some(now + self.pace.next_delay());
        }
        self.answer_at = None;
        self.in_flight = Some(InFlight { alerts: std::mem::take(&mut self.must_alert) });
        // If the right value is there already, Neutron would not notice the write. It does notice
        // one less, which still counts as alive, and the next answer puts that right.
        let sb_cfg = if current { rows.nb_cfg.wrapping_sub(1) } else { rows.nb_cfg };
        step.write =
            Some(Write { private: private.uuid, chassis: chassis.uuid, agent_id: self.agent_id, sb_cfg });
        step
    }

    /// `applied` is false if the write found no row to change.
    pub fn written(&mut self, applied: bool) {
        let Some(write) = self.in_flight.take() else { return };
        self.must_alert |= write.alerts && !applied;
        self.committed = applied;
    }

    pub fn disconnected(&mut self) {
        self.written(false);
        (self.standing, self.committed) = (Standing::Unknown, false);
        (self.answer_at, self.register_at) = (None, None);
    }

    fn report_lag(&mut self, lag: u64, step: &mut Step) {
        if self.lag.replace(lag) != Some(lag) {
            step.events.push(SouthboundEvent::Lag(lag));
        }
        let was_lapsing = std::mem::replace(&mut self.lapsing, lag >= 2);
        if was_lapsing && !self.lapsing {
            step.events.push(SouthboundEvent::Lapsed);
        }
    }

    fn unregister(&mut self, standing: Standing, step: &mut Step) {
        self.committed = false;
        if standing == Standing::NoChassis && self.standing != standing {
            warn!(
                "waiting for ovn-controller to register chassis {:?} in the Southbound database",
                self.chassis
            );
        }
        if !matches!(std::mem::replace(&mut self.standing, standing), Standing::NoChassis | Standing::NoKeys)
        {
            step.events.push(SouthboundEvent::Unregistered);
        }
    }

    fn register(&mut self, private: &ChassisPrivate, chassis: &Chassis, step: &mut Step) {
        self.committed = true;
        let standing = Standing::Registered { private: private.uuid, chassis: chassis.clone() };
        if self.standing != standing {
            self.standing = standing;
            let Chassis { hostname, .. } = chassis.clone();
            info!("registered as agent {} of chassis {:?} on host {hostname:?}", self.agent_id, self.chassis);
            step.events
                .push(SouthboundEvent::Registered(Registration { chassis: self.chassis.clone(), hostname }));
        }
    }
}
