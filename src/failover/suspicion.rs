//! Which other chassis may be dead. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use tokio::time::Instant;

use crate::api::VpnAgent;

/// After an outage of the control plane, the other agents get this long to find RabbitMQ again.
const AFTER_OUTAGE: Duration = Duration::from_secs(10);
/// Neutron needs longer than that to count them as alive again.
const SLOW_SIGN_AFTER_OUTAGE: Duration = Duration::from_secs(120);

/// Whether each chassis that has a BFD session with this one has any that is up.
pub type Sessions = BTreeMap<String, bool>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sign {
    Bfd,
    Heartbeat,
}

impl fmt::Display for Sign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bfd => "its BFD session is down",
            Self::Heartbeat => "no BFD session tells, and Neutron has missed its heartbeat",
        })
    }
}

#[derive(Default)]
pub struct Suspicion {
    sessions: Sessions,
    /// A session that has never been up says nothing.
    has_been_up: BTreeSet<String>,
    in_touch_since: Option<Instant>,
}

impl Suspicion {
    pub fn note(&mut self, sessions: &Sessions, is_in_touch: bool, now: Instant) {
        self.sessions.clone_from(sessions);
        self.has_been_up.retain(|chassis| sessions.contains_key(chassis));
        self.has_been_up
            .extend(sessions.iter().filter(|(_, is_up)| **is_up).map(|(chassis, _)| chassis.clone()));
        self.in_touch_since = self.in_touch_since.or(Some(now)).filter(|_| is_in_touch);
    }

    pub fn lost_chassis(&self) -> BTreeSet<String> {
        self.has_been_up.iter().filter(|&chassis| !self.sessions[chassis]).cloned().collect()
    }

    pub fn is_settling(&self, now: Instant) -> bool {
        self.in_touch_since.is_some_and(|since| now < since + AFTER_OUTAGE)
    }

    /// A chassis whose session is up carries its tunnels, whatever has become of its agent.
    pub fn sign(&self, agent: &VpnAgent, now: Instant) -> Option<Sign> {
        let in_touch_for = now - self.in_touch_since?;
        match self.sessions.get(&agent.chassis).filter(|_| self.has_been_up.contains(&agent.chassis)) {
            Some(true) => None,
            Some(false) => (in_touch_for >= AFTER_OUTAGE).then_some(Sign::Bfd),
            None => (!agent.alive && in_touch_for >= SLOW_SIGN_AFTER_OUTAGE).then_some(Sign::Heartbeat),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bfd_decides_where_it_has_worked_and_the_heartbeat_elsewhere() {
        let table: [(&[bool], _, _, _); 8] = [
            (&[true, false], true, 10, Some(Sign::Bfd)),
            (&[true, false], true, 9, None),
            (&[true, false, true], false, 500, None),
            (&[false], true, 500, None),
            (&[false], false, 500, Some(Sign::Heartbeat)),
            (&[], false, 120, Some(Sign::Heartbeat)),
            (&[], false, 119, None),
            (&[], true, 500, None),
        ];
        for (states, alive, seconds, expected) in table {
            let (mut suspicion, start) = (Suspicion::default(), Instant::now());
            suspicion.note(&Sessions::new(), true, start);
            for &is_up in states {
                suspicion.note(&[("c".into(), is_up)].into(), true, start);
            }
            let agent = VpnAgent { id: uuid::Uuid::nil(), host: "h".into(), alive, chassis: "c".into() };
            let later = start + Duration::from_secs(seconds);
            assert_eq!(suspicion.sign(&agent, later), expected, "{states:?} {alive} {seconds}");
            suspicion.note(&suspicion.sessions.clone(), false, start);
            assert_eq!(suspicion.sign(&agent, later), None);
        }
    }
}
