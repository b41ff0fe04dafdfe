//! Gives the time of day of an instant, and the same one each time that it is asked.

use std::time::Instant;

use jiff::{SignedDuration, Timestamp};

/// The two clocks cannot be read at one moment, so a smaller difference is no sign that the time was set.
const STEP: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Copy)]
pub struct WallClock {
    pub instant: Instant,
    pub time: Timestamp,
}

impl WallClock {
    pub fn read() -> Self {
        Self { instant: Instant::now(), time: Timestamp::now() }
    }

    /// Takes on a new reading if the host's time has been set since the last.
    pub fn correct(&mut self, reading: Self) {
        if self.time_of(reading.instant).duration_until(reading.time).abs() > STEP {
            *self = reading;
        }
    }

    pub fn time_of(&self, instant: Instant) -> Timestamp {
        let exact = self.time + instant.saturating_duration_since(self.instant)
            - self.instant.saturating_duration_since(instant);
        Timestamp::from_millisecond(exact.as_millisecond()).unwrap_or(exact)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_instant_keeps_its_time_of_day_until_the_clock_is_set() {
        let (start, at) = (Instant::now(), |milliseconds| Timestamp::from_millisecond(milliseconds).unwrap());
        let mut clock = WallClock { instant: start, time: at(0) };
        for (read, expected) in [(60_002, 5_000), (59_700, 5_000), (90_000, 35_000)] {
            clock.correct(WallClock { instant: start + Duration::from_secs(60), time: at(read) });
            assert_eq!(clock.time_of(start + Duration::from_secs(5)), at(expected));
        }
    }
}
