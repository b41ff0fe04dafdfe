//! Spaces out a long run of transactions, so that each takes more ports. It does no I/O.
//!
//! ovs-vswitchd goes through all of its ports after every transaction. A start that plugged them as they come would
//! cost it the square of their number.

use std::time::Duration;

use tokio::time::Instant;

const PAUSE_FOR_EACH_PORT: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A transaction that comes this soon after the last pause belongs to the same run.
const GAP: Duration = Duration::from_millis(200);
/// The pauses grow over this many transactions, so that a few routers hardly wait.
const RAMP: u32 = 10;

pub struct Pace {
    longest_pause: Duration,
    /// How many transactions the run has had, and when the last one's pause ends.
    run: Option<(u32, Instant)>,
}

impl Pace {
    /// A request that needs several transactions must still end within `timeout`.
    pub fn new(timeout: Duration) -> Self {
        Self { longest_pause: LONGEST_PAUSE.min(timeout / 8), run: None }
    }

    /// Starts the pause that follows a transaction.
    pub fn note_transaction(&mut self, ports: usize, now: Instant) {
        let earlier = self.run.filter(|&(_, end)| now < end + GAP).map_or(0, |(count, _)| count.min(RAMP));
        let whole = PAUSE_FOR_EACH_PORT.saturating_mul(ports.try_into().unwrap_or(u32::MAX));
        let end = now + whole.min(self.longest_pause) * earlier / RAMP;
        self.run = Some((earlier + 1, end));
    }

    /// Returns until when the next transaction has to wait, if it has to.
    pub fn paused_until(&self, now: Instant) -> Option<Instant> {
        self.run.map(|(_, end)| end).filter(|&end| end > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the milliseconds of each pause, with `gap` between its end and the next transaction.
    fn pauses(ports: usize, gap: Duration, timeout: Duration) -> Vec<u128> {
        let (mut pace, mut now) = (Pace::new(timeout), Instant::now());
        let pause = |_| {
            pace.note_transaction(ports, now);
            let pause = pace.paused_until(now).map_or(Duration::ZERO, |end| end - now);
            now += pause + gap;
            pause.as_millis()
        };
        (0..12).map(pause).collect()
    }

    #[test]
    fn only_a_long_run_on_a_full_bridge_waits_long() {
        let timeout = Duration::from_secs(10);
        assert_eq!(
            pauses(5000, Duration::ZERO, timeout),
            [0, 100, 200, 300, 400, 500, 600, 700, 800, 900, 1000, 1000]
        );
        assert_eq!(pauses(10, Duration::ZERO, timeout)[11], 20);
        assert_eq!(pauses(5000, GAP, timeout), [0; 12]);
        assert_eq!(pauses(5000, Duration::ZERO, Duration::from_secs(2))[11], 250);
    }
}
