//! When to try again: back-off with a cap on its delay and none on its count, and a timer that watchers share.

use std::{sync::LazyLock, time::Duration};

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff as _};
use tokio::time::{Instant, sleep};

/// How often watchers check what raises no event.
pub const BEAT: Duration = Duration::from_secs(15);

/// Waits for the next multiple of `BEAT`, so that hundreds of watchers cost the process one wake-up.
pub async fn next_beat() {
    next_multiple(BEAT).await;
}

/// Waits for the next multiple of `period`, counted from an instant that all callers share.
pub async fn next_multiple(period: Duration) {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    let into_period = FIRST.elapsed().as_nanos() % period.as_nanos();
    sleep(period - Duration::from_nanos_u128(into_period)).await;
}

/// Returns `first` doubled so many `times`, but at most `cap`.
pub(crate) fn doubled(first: Duration, times: u32, cap: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(times)).min(cap)
}

/// Delays that double from `first` to `cap`. Each is shortened at random by up to a third, so that agents
/// which failed together do not return together.
#[derive(Clone, Debug)]
pub struct Backoff {
    delays: ExponentialBackoff,
    cap: Duration,
}

impl Backoff {
    pub fn new(first: Duration, cap: Duration) -> Self {
        Self::with_spread(first, cap, 0.2)
    }

    /// Makes delays without the random spread, for logic that must repeat exactly.
    pub fn exact(first: Duration, cap: Duration) -> Self {
        Self::with_spread(first, cap, 0.0)
    }

    fn with_spread(first: Duration, cap: Duration, spread: f64) -> Self {
        let delays = ExponentialBackoffBuilder::new()
            .with_initial_interval(first.min(cap).div_f64(1.0 + spread))
            .with_max_interval(cap.div_f64(1.0 + spread))
            .with_multiplier(2.0)
            .with_randomization_factor(spread)
            // The crate's default gives up after 15 minutes.
            .with_max_elapsed_time(None)
            .build();
        Self { delays, cap }
    }

    pub fn next_delay(&mut self) -> Duration {
        self.delays.next_backoff().map_or(self.cap, |delay| delay.min(self.cap))
    }

    pub fn reset(&mut self) {
        self.delays.reset();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_cap_and_start_over() {
        let mut backoff = Backoff::exact(Duration::from_secs(1), Duration::from_secs(30));
        let delays: Vec<_> = (0..7).map(|_| backoff.next_delay().as_secs()).collect();
        assert_eq!(delays, [1, 2, 4, 8, 16, 30, 30]);
        backoff.reset();
        assert_eq!(backoff.next_delay().as_secs(), 1);
    }

    #[test]
    fn the_spread_never_passes_the_cap() {
        let cap = Duration::from_secs(30);
        let mut backoff = Backoff::new(cap, cap);
        assert!((0..1000).all(|_| (cap * 6 / 10..=cap).contains(&backoff.next_delay())));
    }
}
