//! What is known of the agent's links to Open vSwitch, the Southbound database, RabbitMQ and Neutron.

use std::{collections::BTreeMap, net::IpAddr, time::Instant};

use crate::model::{PortId, Profile, Registration};

#[derive(Debug)]
pub struct Link {
    /// Why the link is down, if it is.
    pub fault: Option<String>,
    /// When the link last came up or went down.
    pub since: Instant,
}

impl Link {
    fn new(now: Instant) -> Self {
        Self { fault: Some("not connected yet".into()), since: now }
    }

    pub fn is_up(&self) -> bool {
        self.fault.is_none()
    }

    pub fn set_up(&mut self, now: Instant) {
        if !self.is_up() {
            self.since = now;
        }
        self.fault = None;
    }

    pub fn set_down(&mut self, cause: String, now: Instant) {
        if self.is_up() {
            self.since = now;
        }
        self.fault = Some(cause);
    }
}

/// The state of a port in the local Open vSwitch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortState {
    Unplugged,
    /// The port is on the bridge, and OVN has not bound it.
    Plugged,
    Bound,
}

#[derive(Debug)]
pub struct Links {
    pub profile: Profile,
    pub switch: Link,
    /// This link is up only while the agent is registered.
    pub southbound: Link,
    pub broker: Link,
    /// This link is up if the last fetch was answered and a server still takes calls.
    pub neutron: Link,
    pub can_call: bool,
    pub host: String,
    /// The last registration and its time. An outage of the Southbound database does not undo it.
    pub registration: Option<(Registration, Instant)>,
    pub heartbeat_lag: u64,
    pub encap_ip: Option<IpAddr>,
    ports: BTreeMap<PortId, PortState>,
    /// OVN has marked some port as bound, which no version before 21.06 does.
    pub ovn_marks_bound_ports: bool,
}

impl Links {
    pub fn new(host: String, now: Instant) -> Self {
        Self {
            profile: Profile::Ovn,
            switch: Link::new(now),
            southbound: Link::new(now),
            broker: Link::new(now),
            neutron: Link::new(now),
            can_call: false,
            host,
            registration: None,
            heartbeat_lag: 0,
            encap_ip: None,
            ports: BTreeMap::new(),
            ovn_marks_bound_ports: false,
        }
    }

    /// The server knows the agent by the chassis's host name, and has nothing for any other.
    pub fn host_mismatch(&self) -> Option<String> {
        let (Registration { hostname, .. }, _) = self.registration.as_ref()?;
        (*hostname != self.host).then(|| {
            format!("[DEFAULT] host is {:?}, but Neutron knows this chassis as {hostname:?}", self.host)
        })
    }

    pub fn is_registered(&self) -> bool {
        self.registration.as_ref().is_some_and(|(registration, _)| registration.hostname == self.host)
    }

    /// Returns since when the agent has been registered under the right name, and able to see that it is.
    pub fn registered_since(&self) -> Option<Instant> {
        let (_, since) = self.registration.as_ref()?;
        (self.is_registered() && self.southbound.is_up()).then_some(self.southbound.since.max(*since))
    }

    pub fn is_neutron_answering(&self) -> bool {
        self.can_call && self.neutron.is_up()
    }

    /// Returns the state that the port had before.
    pub fn set_port(&mut self, port: PortId, state: PortState) -> PortState {
        self.ovn_marks_bound_ports |= state == PortState::Bound;
        let before = match state {
            PortState::Unplugged => self.ports.remove(&port),
            PortState::Plugged | PortState::Bound => self.ports.insert(port, state),
        };
        before.unwrap_or(PortState::Unplugged)
    }

    pub fn is_bound(&self, port: PortId) -> bool {
        self.ports.get(&port) == Some(&PortState::Bound)
    }
}
