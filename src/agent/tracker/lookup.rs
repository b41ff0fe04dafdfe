//! The address of a peer that is given by name. Looking it up never holds up a pass.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use crate::{
    model::{ExternalAddresses, HostName, is_any_peer},
    retry::Backoff,
};

#[derive(Debug)]
pub struct Lookup {
    pub name: HostName,
    /// The last good address outlives a failure of DNS.
    pub address: Option<IpAddr>,
    pub error: Option<String>,
    /// No lookup is due while one is in flight.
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
        if is_up && self.address.is_some() { None } else { self.due }
    }

    pub fn start(&mut self) -> HostName {
        self.due = None;
        self.name.clone()
    }

    pub fn finish(
        &mut self,
        found: Result<Vec<IpAddr>, String>,
        external: ExternalAddresses,
        is_silent: bool,
        now: Instant,
    ) {
        self.due = Some(now + self.backoff.next_delay());
        match found.and_then(|addresses| self.choose(addresses, external, is_silent)) {
            Ok(address) => {
                self.address = Some(address);
                self.error = None;
            }
            Err(error) => self.error = Some(format!("cannot resolve {}: {error}", self.name.as_str())),
        }
    }

    /// A name with several addresses moves on to the next while the peer is silent.
    fn choose(
        &self,
        mut addresses: Vec<IpAddr>,
        external: ExternalAddresses,
        is_silent: bool,
    ) -> Result<IpAddr, String> {
        // A name server that blocks a name answers 0.0.0.0, which must not open the connection to any peer.
        addresses.retain(|&address| external.facing(address).is_some() && !is_any_peer(address));
        addresses.sort();
        addresses.dedup();
        let index = match addresses.iter().position(|&address| Some(address) == self.address) {
            Some(current) if is_silent => (current + 1) % addresses.len(),
            Some(current) => current,
            None => 0,
        };
        addresses
            .get(index)
            .copied()
            .ok_or_else(|| "it has no address of the external network's family".into())
    }
}
