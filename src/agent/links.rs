//! What is known of the outside links, and how far the server can be trusted to know us.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use crate::model::{PortId, Registration};

/// The time that every server process is given to see an announcement.
const CACHE_DELAY: Duration = Duration::from_secs(1);
/// A process that restarts forgets us, so an announcement vouches for answers only this long.
const ANNOUNCEMENT_LASTS: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Link {
    /// Why it is down.
    pub fault: Option<String>,
    pub since: Instant,
}

impl Link {
    fn new(now: Instant) -> Self {
        Self { fault: Some("not connected yet".into()), since: now }
    }

    pub fn is_up(&self) -> bool {
        self.fault.is_none()
    }

    pub fn set(&mut self, fault: Option<String>, now: Instant) {
        if fault.is_some() != self.fault.is_some() {
            self.since = now;
        }
        self.fault = fault;
    }
}

#[derive(Debug)]
pub struct Links {
    pub switch: Link,
    /// Up only while registered.
    pub southbound: Link,
    pub broker: Link,
    /// Whether the last fetch was answered, and a server still takes calls.
    pub neutron: Link,
    pub can_call: bool,
    pub host: String,
    /// Kept through an outage of the Southbound database, which does not undo it.
    pub registration: Option<(Registration, Instant)>,
    pub announced: Option<Instant>,
    pub heartbeat_lag: u64,
    pub encap_ip: Option<IpAddr>,
    /// Whether OVN has bound each plugged port.
    pub ports: BTreeMap<PortId, bool>,
    /// OVN before 21.06 does not.
    pub ovn_tells_of_binding: bool,
}

impl Links {
    pub fn new(host: String, now: Instant) -> Self {
        Self {
            switch: Link::new(now),
            southbound: Link::new(now),
            broker: Link::new(now),
            neutron: Link::new(now),
            can_call: false,
            host,
            registration: None,
            announced: None,
            heartbeat_lag: 0,
            encap_ip: None,
            ports: BTreeMap::new(),
            ovn_tells_of_binding: false,
        }
    }

    /// The server knows us by the chassis's host name, and has nothing for any other.
    pub fn host_mismatch(&self) -> Option<String> {
        let (Registration { hostname, .. }, _) =
            self.registration.as_ref().filter(|(r, _)| r.hostname != self.host)?;
        Some(format!("[DEFAULT] host is {:?}, but Neutron knows this chassis as {hostname:?}", self.host))
    }

    pub fn is_registered(&self) -> bool {
        self.registration.as_ref().is_some_and(|(r, _)| r.hostname == self.host)
    }

    /// When a recent announcement will have reached every server process.
    pub fn known_from(&self, now: Instant) -> Option<Instant> {
        self.announced.filter(|&at| now < at + ANNOUNCEMENT_LASTS).map(|at| at + CACHE_DELAY)
    }

    /// Without the Southbound database nothing can be announced, and the last registration has to do.
    pub fn server_knows_us(&self, now: Instant) -> bool {
        self.is_registered() && (!self.southbound.is_up() || self.known_from(now).is_some_and(|at| at <= now))
    }

    /// Since when we have been registered under the right name, and able to see that we are.
    pub fn surely_registered_since(&self) -> Option<Instant> {
        let (_, since) = self.registration.as_ref().filter(|(r, _)| r.hostname == self.host)?;
        self.southbound.is_up().then_some(self.southbound.since.max(*since))
    }

    pub fn is_bound(&self, port: PortId) -> bool {
        self.ports.get(&port) == Some(&true)
    }
}
