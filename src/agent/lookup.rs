//! The address of a peer that is given by name. Looking it up never holds up a pass.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use crate::{
    model::{ExternalAddresses, HostName},
    retry::Backoff,
};

#[derive(Debug)]
pub struct Lookup {
    pub name: HostName,
    /// The last good one, which outlives a failure of DNS.
    pub address: Option<IpAddr>,
    pub error: Option<String>,
    /// `None` while a lookup is in flight.
    due: Option<Instant>,
    backoff: Backoff,
}

impl Lookup {
    pub fn new(name: HostName, now: Instant) -> Self {
        let backoff = Backoff::exact(Duration::from_secs(4), Duration::from_secs(30));
        Self { name, address: None, error: None, due: Some(now), backoff }
    }

    /// A working tunnel has no use for a newer address.
    pub fn deadline(&self, is_up: bool) -> Option<Instant> {
        self.due.filter(|_| !is_up || self.address.is_none())
    }

    pub fn start(&mut self, is_up: bool, now: Instant) -> bool {
        self.deadline(is_up).is_some_and(|due| due <= now) && self.due.take().is_some()
    }

    /// A name with several addresses moves on to the next while the peer is silent.
    pub fn finish(
        &mut self,
        found: Result<Vec<IpAddr>, String>,
        external: ExternalAddresses,
        is_silent: bool,
        now: Instant,
    ) {
        self.due = Some(now + self.backoff.next_delay());
        let usable = found.and_then(|mut addresses| {
            addresses.retain(|&address| external.facing(address).is_some());
            addresses.sort();
            addresses.dedup();
            let next = match addresses.iter().position(|&address| Some(address) == self.address) {
                Some(current) => (current + usize::from(is_silent)) % addresses.len(),
                None => 0,
            };
            addresses.get(next).copied().ok_or("it has no address of the external network's family".into())
        });
        self.error =
            usable.as_ref().err().map(|error| format!("cannot resolve {}: {error}", self.name.as_str()));
        self.address = usable.ok().or(self.address);
    }
}
