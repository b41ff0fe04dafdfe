//! The timer for listing SAs that no notice has told of. It serves all routers together, which costs far less
//! than a wake-up for each.

use std::time::{Duration, Instant};

#[derive(Debug)]
pub enum Poll {
    Never,
    Every { interval: Duration, next: Instant },
}

impl Poll {
    pub fn new(interval: Duration, now: Instant) -> Self {
        if interval.is_zero() { Self::Never } else { Self::Every { interval, next: now + interval } }
    }

    /// Returns whether a poll is due, and if so sets the time of the next.
    pub fn start(&mut self, now: Instant) -> bool {
        match self {
            Self::Every { interval, next } if *next <= now => {
                *next = now + *interval;
                true
            }
            _ => false,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Never => None,
            Self::Every { next, .. } => Some(*next),
        }
    }
}
