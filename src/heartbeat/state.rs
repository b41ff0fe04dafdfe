//! Decides from the rows as they are now what to write, and what to tell the agent. It does no I/O.

use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};
use uuid::{Uuid, uuid};

use crate::{
    model::{Registration, SouthboundEvent},
    ovsdb::southbound::{Chassis, ChassisPrivate, Rows, Write},
    retry::Backoff,
};

/// Operators name this logger in `default_log_levels`, so it does not follow the module's path.
const LOGGER: &str = "neutron_ovn_vpn_agent::heartbeat::pulse";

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
    /// The outcome of this write goes to [`State::written`].
    pub write: Option<Write>,
    /// When to step again, even if nothing happens.
    pub wake: Option<Instant>,
}

/// What the agent was last told on this connection.
#[derive(PartialEq)]
enum Reported {
    Unknown,
    NoChassis,
    NoKeys,
    Registered { private: Uuid, chassis: Chassis },
}

/// Which of `must_alert` and `must_announce` the write that is under way serves.
struct InFlight {
    alerts: bool,
    announces: bool,
}

pub struct State {
    chassis: String,
    agent_id: Uuid,
    reported: Reported,
    /// The `Chassis_Private` row as last seen, and the `Chassis` that it referred to.
    reference: Option<(Uuid, Option<Uuid>)>,
    /// Neutron may have dropped the agent or marked it down. It looks again only when the value
    /// of sb-cfg changes.
    must_alert: bool,
    /// The core has asked for an announcement, or the chassis was drained or undrained.
    must_announce: bool,
    /// An announcement is committed, and the core has yet to be told.
    has_announced: bool,
    in_flight: Option<InFlight>,
    /// A write has been committed since the agent was last unregistered.
    committed: bool,
    lag: Option<u64>,
    /// sb-cfg is at least two bumps behind, so Neutron may count the agent as dead.
    lapsing: bool,
    answer_at: Option<Instant>,
    /// This back-off slows registrations that do not last.
    registration_backoff: Backoff,
    register_at: Option<Instant>,
}

impl State {
    pub fn new(chassis: &str) -> Self {
        Self {
            chassis: chassis.to_owned(),
            agent_id: agent_id(chassis),
            reported: Reported::Unknown,
            reference: None,
            must_alert: false,
            must_announce: false,
            has_announced: false,
            in_flight: None,
            committed: false,
            lag: None,
            lapsing: false,
            answer_at: None,
            registration_backoff: Backoff::exact(FIRST_RETRY, SPREAD),
            register_at: None,
        }
    }

    /// Changes sb-cfg, so that a server process that started after our last write learns of us.
    pub fn announce(&mut self) {
        self.must_announce = true;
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
            self.unregister(Reported::NoChassis, &mut step);
            return step;
        };

        let sb_cfg = private.sb_cfg.as_ref().and_then(|text| text.parse::<i64>().ok());
        let has_keys = private.agent_id == Some(self.agent_id.to_string()) && sb_cfg.is_some();
        if let Some(sb_cfg) = sb_cfg {
            self.report_lag(rows.nb_cfg.saturating_sub(sb_cfg).try_into().unwrap_or(0), &mut step);
        }
        if !has_keys || self.must_alert {
            self.unregister(Reported::NoKeys, &mut step);
        }
        if self.in_flight.is_some() {
            return step;
        }

        let current = sb_cfg == Some(rows.nb_cfg);
        let registered = has_keys && !self.must_alert && (current || self.committed);
        if registered {
            self.register(private, chassis, &mut step);
        }
        if std::mem::take(&mut self.has_announced) {
            step.events.push(SouthboundEvent::Announced);
            self.answer_at = Some(now);
        }
        let due = match (registered, current) {
            (true, _) if self.must_announce => now,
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
                self.registration_backoff.reset();
            }
            self.register_at = Some(now + self.registration_backoff.next_delay());
        }
        self.answer_at = None;
        self.in_flight = Some(InFlight {
            alerts: std::mem::take(&mut self.must_alert),
            announces: std::mem::take(&mut self.must_announce),
        });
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
        self.has_announced = write.announces && applied;
        self.committed = applied;
    }

    pub fn disconnected(&mut self) {
        self.written(false);
        self.reported = Reported::Unknown;
        self.committed = false;
        self.answer_at = None;
        self.register_at = None;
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

    fn unregister(&mut self, reported: Reported, step: &mut Step) {
        self.committed = false;
        if reported == Reported::NoChassis && self.reported != reported {
            warn!(target: LOGGER,
                "waiting for ovn-controller to register chassis {:?} in the Southbound database",
                self.chassis
            );
        }
        if !matches!(std::mem::replace(&mut self.reported, reported), Reported::NoChassis | Reported::NoKeys)
        {
            step.events.push(SouthboundEvent::Unregistered);
        }
    }

    fn register(&mut self, private: &ChassisPrivate, chassis: &Chassis, step: &mut Step) {
        self.committed = true;
        let reported = Reported::Registered { private: private.uuid, chassis: chassis.clone() };
        if self.reported != reported {
            self.reported = reported;
            let Chassis { hostname, .. } = chassis.clone();
            info!(target: LOGGER,
                "registered as agent {} of chassis {:?} on host {hostname:?}",
                self.agent_id, self.chassis
            );
            step.events
                .push(SouthboundEvent::Registered(Registration { chassis: self.chassis.clone(), hostname }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use SouthboundEvent::{Announced, Lag, Lapsed, Unregistered};

    const GW1: &str = "ffa70bcf-b618-506b-97b0-a528dc85e995";
    const DELAY: Duration = Duration::from_secs(2);

    /// A heartbeat's state, and the rows that its writes go to.
    struct Fixture {
        state: State,
        rows: Rows,
        now: Instant,
    }

    impl Fixture {
        fn new(nb_cfg: i64, agent_id: Option<&str>, sb_cfg: Option<&str>) -> Self {
            let private = ChassisPrivate {
                uuid: Uuid::from_u128(1),
                chassis: Some(Chassis { uuid: Uuid::from_u128(2), hostname: "host".into() }),
                agent_id: agent_id.map(str::to_owned),
                sb_cfg: sb_cfg.map(str::to_owned),
            };
            Self {
                state: State::new("gw1"),
                rows: Rows { nb_cfg, private: Some(private) },
                now: Instant::now(),
            }
        }

        fn registered_at(nb_cfg: i64) -> Self {
            let mut fixture = Self::new(nb_cfg, None, None);
            fixture.settle();
            fixture
        }

        fn row(&mut self) -> &mut ChassisPrivate {
            self.rows.private.as_mut().unwrap()
        }

        fn step(&mut self) -> Step {
            self.state.step(&self.rows, self.now, DELAY)
        }

        fn commit(&mut self, write: &Write) {
            self.row().agent_id = Some(write.agent_id.to_string());
            self.row().sb_cfg = Some(write.sb_cfg.to_string());
            self.state.written(true);
        }

        /// Runs until nothing is left to do. Returns the events, and the values of sb-cfg written.
        fn settle(&mut self) -> (Vec<SouthboundEvent>, Vec<i64>) {
            let mut events = Vec::new();
            let mut writes = Vec::new();
            for _ in 0..10 {
                let step = self.step();
                events.extend(step.events);
                match (step.write, step.wake) {
                    (Some(write), _) => {
                        writes.push(write.sb_cfg);
                        self.commit(&write);
                    }
                    (None, Some(wake)) => self.now = wake,
                    (None, None) => return (events, writes),
                }
            }
            panic!("it never rests: {writes:?}");
        }
    }

    fn registered(hostname: &str) -> SouthboundEvent {
        SouthboundEvent::Registered(Registration { chassis: "gw1".into(), hostname: hostname.into() })
    }

    /// The expected values come from Python's uuid module.
    #[test]
    fn the_id_is_the_python_agents() {
        assert_eq!(agent_id("gw1").to_string(), GW1);
        for spelling in [
            "89330acf-94d6-475e-be87-94c7ce46ec72",
            "89330ACF94D6475EBE8794C7CE46EC72",
            "{89330acf94d6475e-be8794c7ce46ec72}",
            "urn:uuid:89330acf-94d6-475e-be87-94c7ce46ec72",
        ] {
            assert_eq!(agent_id(spelling).to_string(), "f2412abe-e233-5dfc-9cd2-a8151a7fbc0f", "{spelling}");
        }
    }

    #[test]
    fn whatever_it_finds_at_start_ends_right_and_is_noticed_by_neutron() {
        for (id, sb_cfg, writes) in [
            (None, None, &[5][..]),
            (Some(GW1), None, &[5]),
            (Some(GW1), Some("5"), &[]),
            (Some(GW1), Some("4"), &[5]),
            (Some(GW1), Some("9"), &[5]),
            (Some(GW1), Some("five"), &[5]),
            (None, Some("4"), &[5]),
            (None, Some("5"), &[4, 5]),
            (Some("another"), Some("5"), &[4, 5]),
        ] {
            let mut fixture = Fixture::new(5, id, sb_cfg);
            assert_eq!(fixture.step().write.is_some(), !writes.is_empty(), "registration never waits");
            let mut fixture = Fixture::new(5, id, sb_cfg);
            let (events, written) = fixture.settle();
            assert_eq!(written, writes, "{id:?} {sb_cfg:?}");
            assert_eq!(events.iter().filter(|&event| *event == registered("host")).count(), 1);
            assert_eq!(fixture.row().agent_id.as_deref(), Some(GW1));
        }
    }

    #[test]
    fn it_is_not_registered_before_the_commit() {
        let mut fixture = Fixture::new(5, Some(GW1), Some("4"));
        let step = fixture.step();
        assert_eq!(step.events, [Lag(1)]);
        assert_eq!(fixture.step(), Step::default());
        fixture.commit(&step.write.unwrap());
        assert_eq!(fixture.step().events, [Lag(0), registered("host")]);
    }

    /// LP 1991817, 2119092 and 1892477 (neutron 628442aed7, 20ee1e368c, 1dddbbfc92): heartbeats flooded the
    /// Southbound database.
    #[test]
    fn bumps_share_one_delayed_answer_and_two_are_a_lapse() {
        let mut fixture = Fixture::registered_at(5);
        let wake = Some(fixture.now + DELAY);
        fixture.rows.nb_cfg = 6;
        assert_eq!(fixture.step(), Step { events: vec![Lag(1)], write: None, wake });
        fixture.rows.nb_cfg = 7;
        fixture.now += DELAY / 2;
        assert_eq!(fixture.step(), Step { events: vec![Lag(2)], write: None, wake });
        assert_eq!(fixture.settle(), (vec![Lag(0), Lapsed], vec![7]));
        fixture.rows.nb_cfg = 8;
        assert_eq!(fixture.settle(), (vec![Lag(1), Lag(0)], vec![8]));
        fixture.rows.nb_cfg = 0;
        assert_eq!(fixture.settle(), (vec![], vec![0]));
    }

    #[test]
    fn an_announcement_changes_the_value_and_puts_it_right_at_once() {
        let mut fixture = Fixture::registered_at(5);
        let began = fixture.now;
        fixture.state.announce();
        assert_eq!(fixture.settle(), (vec![Lag(1), Announced, Lag(0)], vec![4, 5]));
        fixture.rows.nb_cfg = 6;
        fixture.state.announce();
        assert_eq!(fixture.settle(), (vec![Lag(1), Lag(0), Announced], vec![6]));
        assert_eq!(fixture.now, began);
    }

    #[test]
    fn a_chassis_that_returns_is_brought_to_neutrons_notice() {
        let mut fixture = Fixture::registered_at(5);
        let chassis = fixture.row().chassis.take();
        fixture.rows.nb_cfg = 6;
        assert_eq!(fixture.settle(), (vec![Unregistered], vec![]));
        fixture.row().chassis = chassis;
        fixture.rows.nb_cfg = 5;
        assert_eq!(fixture.settle(), (vec![Lag(1), registered("host"), Lag(0)], vec![4, 5]));
    }

    #[test]
    fn so_is_one_replaced_in_an_outage_even_if_the_first_write_is_lost() {
        let mut fixture = Fixture::registered_at(5);
        fixture.state.disconnected();
        fixture.row().chassis.as_mut().unwrap().uuid = Uuid::from_u128(3);
        assert!(fixture.step().write.is_some());
        fixture.state.disconnected();
        assert_eq!(fixture.settle().1, [4, 5]);
    }

    #[test]
    fn a_reconnect_or_a_new_host_name_is_told_without_a_write() {
        let mut fixture = Fixture::registered_at(5);
        fixture.state.disconnected();
        assert_eq!(fixture.settle(), (vec![registered("host")], vec![]));
        fixture.row().chassis.as_mut().unwrap().hostname = "renamed".into();
        assert_eq!(fixture.settle(), (vec![registered("renamed")], vec![]));
    }

    #[test]
    fn a_write_that_changes_no_row_is_repeated_ever_more_slowly() {
        let mut fixture = Fixture::new(5, None, None);
        let mut pauses = Vec::new();
        for _ in 0..8 {
            assert!(fixture.step().write.is_some());
            fixture.state.written(false);
            let step = fixture.step();
            assert_eq!(step.events, []);
            pauses.push((step.wake.unwrap() - fixture.now).as_millis());
            fixture.now = step.wake.unwrap();
        }
        assert_eq!(pauses, [50, 100, 200, 400, 800, 1600, 3000, 3000]);
    }
}
