//! The addresses that try to negotiate with a router, and match none of its connections. No I/O.

use std::{net::IpAddr, time::Instant};

use crate::model::Stranger;

/// Anyone on the Internet can be one, so only the latest are kept.
const MAX_KEPT: usize = 8;

/// The latest is first.
#[derive(Default)]
pub struct Strangers(pub Vec<Stranger<Instant>>);

impl Strangers {
    pub fn tried(&mut self, address: IpAddr, now: Instant) {
        let known = self.0.iter().position(|stranger| stranger.address == address);
        let earlier = known.map_or(0, |place| self.0.remove(place).attempts);
        self.0.truncate(MAX_KEPT - 1);
        self.0.insert(0, Stranger { address, attempts: earlier + 1, last_attempt: now });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_leaves_the_latest_and_a_repeated_attempt_is_counted() {
        let mut strangers = Strangers::default();
        for host in (0..=200).chain([199]) {
            strangers.tried([203, 0, 113, host].into(), Instant::now());
        }
        assert_eq!(strangers.0.len(), MAX_KEPT);
        assert_eq!((strangers.0[0].address, strangers.0[0].attempts), ([203, 0, 113, 199].into(), 2));
    }
}
