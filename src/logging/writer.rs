//! The thread that writes the log, so that a full pipe or a slow disk never stalls the agent.
//!
//! Its queue is bounded. Events that do not fit, or that pass the rate limit, are counted and the
//! count is logged.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use tracing::Level;

use super::{record::Record, settings::RateLimit, sinks::Sinks};

/// The most events that wait to be written.
const MAX_QUEUED: usize = 8192;

enum Job {
    Write(Record),
    Switch(Box<Sinks>),
}

#[derive(Default)]
struct State {
    queue: Vec<Job>,
    /// The number of jobs that are queued or being done.
    unfinished: usize,
    overflowed: u64,
    limiter: Option<Limiter>,
}

#[derive(Default)]
pub(super) struct Writer {
    state: Mutex<State>,
    changed: Condvar,
}

impl Writer {
    pub fn start(sinks: Sinks, limit: Option<RateLimit>) -> io::Result<Arc<Self>> {
        let writer = Arc::new(Self::default());
        writer.state.lock().limiter = limit.map(Limiter::new);
        let shared = Arc::clone(&writer);
        std::thread::Builder::new().name("log".into()).spawn(move || shared.run(sinks))?;
        Ok(writer)
    }

    /// Events from now on go to `sinks`.
    pub fn switch(&self, sinks: Sinks, limit: Option<RateLimit>) {
        let mut state = self.state.lock();
        state.limiter = limit.map(Limiter::new);
        self.push(&mut state, Job::Switch(Box::new(sinks)));
    }

    pub fn submit(&self, record: Record) {
        let mut state = self.state.lock();
        let level = record.level;
        match state.limiter.as_mut().map_or(Some(0), |limiter| limiter.admit(level, Instant::now())) {
            None => return,
            Some(0) => {}
            Some(dropped) => {
                let notice = Record::notice(format!("the log's rate limit dropped {dropped} events"));
                self.offer(&mut state, notice);
            }
        }
        self.offer(&mut state, record);
    }

    /// Waits until everything is written, but no longer than `limit`.
    pub fn flush(&self, limit: Duration) {
        // After a panic, the calling thread itself may hold the lock.
        if let Some(mut state) = self.state.try_lock_for(limit) {
            self.changed.wait_while_for(&mut state, |state| state.unfinished > 0, limit);
        }
    }

    fn offer(&self, state: &mut State, record: Record) {
        if state.unfinished < MAX_QUEUED {
            self.push(state, Job::Write(record));
        } else {
            state.overflowed += 1;
        }
    }

    fn push(&self, state: &mut State, job: Job) {
        state.queue.push(job);
        state.unfinished += 1;
        self.changed.notify_all();
    }

    fn wait_for_jobs(&self) -> Vec<Job> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.queue.is_empty());
        std::mem::take(&mut state.queue)
    }

    fn run(&self, mut sinks: Sinks) {
        loop {
            let jobs = self.wait_for_jobs();
            let count = jobs.len();
            for job in jobs {
                match job {
                    Job::Write(record) => sinks.write(&record),
                    Job::Switch(new) => sinks = *new,
                }
            }
            let mut state = self.state.lock();
            state.unfinished -= count;
            let dropped = std::mem::take(&mut state.overflowed);
            if dropped > 0 {
                let notice =
                    Record::notice(format!("dropped {dropped} events, as the log was not read in time"));
                self.push(&mut state, Job::Write(notice));
            }
            self.changed.notify_all();
        }
    }
}

struct Limiter {
    limit: RateLimit,
    window_start: Option<Instant>,
    admitted: u32,
    dropped: u64,
}

impl Limiter {
    fn new(limit: RateLimit) -> Self {
        Self { limit, window_start: None, admitted: 0, dropped: 0 }
    }

    /// Returns `None` to drop the event, and otherwise how many dropped events there are to report.
    fn admit(&mut self, level: Level, now: Instant) -> Option<u64> {
        if level <= self.limit.exempt {
            return Some(0);
        }
        if self.window_start.is_none_or(|start| now.duration_since(start) >= self.limit.interval) {
            self.window_start = Some(now);
            self.admitted = 0;
        }
        if self.admitted >= self.limit.burst {
            self.dropped += 1;
            return None;
        }
        self.admitted += 1;
        Some(std::mem::take(&mut self.dropped))
    }
}

#[cfg(test)]
mod tests {
    use tracing::level_filters::LevelFilter;

    use super::*;

    #[test]
    fn the_rate_limit_counts_what_it_drops_and_spares_exempt_levels() {
        let limit = RateLimit { interval: Duration::from_secs(10), burst: 2, exempt: LevelFilter::ERROR };
        let mut limiter = Limiter::new(limit);
        let start = Instant::now();
        let steps = [
            (0, Level::INFO, Some(0)),
            (1, Level::WARN, Some(0)),
            (2, Level::WARN, None),
            (3, Level::ERROR, Some(0)),
            (9, Level::INFO, None),
            (10, Level::INFO, Some(2)),
            (11, Level::INFO, Some(0)),
            (12, Level::INFO, None),
        ];
        for (second, level, expected) in steps {
            assert_eq!(limiter.admit(level, start + Duration::from_secs(second)), expected, "at {second} s");
        }
    }
}
