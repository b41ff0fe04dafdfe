//! Follows one daemon between passes: its log, its SAs, and whether it still answers.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::Result;
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Daemon, LogReader, Place, Tunnels,
    notices::{Bell, Notices, Subscription},
};
use crate::{
    drivers::site::Events,
    model::{DaemonEvent, RouterId},
    retry::next_beat,
};

/// A daemon logs a change just before it makes it, and many lines at a time.
const SETTLE: Duration = Duration::from_millis(50);
/// For a pluto that the Python agent started, which logs to syslog.
const POLL_WITHOUT_LOG: Duration = Duration::from_secs(3);
/// Beyond this the log starts anew, and its last part stays in a file ending in `.1`.
const MAX_LOG_BYTES: u64 = 1 << 20;

pub struct Watcher {
    tunnels: watch::Sender<Arc<Tunnels>>,
    task: AbortOnDropHandle<()>,
    _subscription: Subscription,
}

impl Watcher {
    pub fn start<D: Daemon>(daemon: Arc<D>, place: Place, notices: &Notices, events: Events) -> Result<Self> {
        let subscription = notices.subscribe(&place.run())?;
        let (sender, tunnels) = watch::channel(Arc::default());
        let (router, log) = (place.namespace.router(), Log::from_its_end(place.run().join(D::LOG)));
        let bell = subscription.bell.clone();
        let mut follower = Follower { daemon, place, router, log, bell, tunnels, events };
        let task = tokio::spawn(async move {
            follower.follow().await;
            tracing::warn!(%router, "lost the IPsec daemon: {} does not answer", D::NAME);
            follower.tell(DaemonEvent::Lost);
        });
        Ok(Self { tunnels: sender, task: AbortOnDropHandle::new(task), _subscription: subscription })
    }

    pub fn has_lost_the_daemon(&self) -> bool {
        self.task.is_finished()
    }

    pub fn set_tunnels(&self, tunnels: Tunnels) {
        self.tunnels.send_replace(Arc::new(tunnels));
    }
}

struct Follower<D> {
    daemon: Arc<D>,
    place: Place,
    router: RouterId,
    log: Log,
    bell: Arc<Bell>,
    tunnels: watch::Receiver<Arc<Tunnels>>,
    events: Events,
}

impl<D: Daemon> Follower<D> {
    fn tell(&self, event: DaemonEvent) {
        let _ = self.events.send((self.router, event));
    }

    /// Returns when the daemon is dead or hung.
    async fn follow(&mut self) {
        let (mut reader, mut children) = (D::Reader::default(), Vec::new());
        loop {
            let has_log = self.log.path.exists();
            let beat = async move { if has_log { next_beat().await } else { sleep(POLL_WITHOUT_LOG).await } };
            tokio::pin!(beat);
            let mut must_ask = false;
            while !must_ask {
                must_ask = tokio::select! {
                    biased;
                    () = &mut beat => true,
                    () = self.bell.rung.notified() => false,
                };
                sleep(SETTLE).await;
                must_ask |= self.bell.was_closed.swap(false, Ordering::Relaxed);
                self.read_log(&mut reader);
            }
            match self.daemon.state(&self.place).await {
                Ok(Some(state)) => {
                    let now: Vec<_> = state.children.iter().map(|child| child.id).collect();
                    if std::mem::replace(&mut children, now) != children {
                        self.tell(DaemonEvent::Changed);
                    }
                }
                Ok(None) => return,
                // The fault is ours, such as a failed fork, and the pass will report it.
                Err(_) => self.tell(DaemonEvent::Changed),
            }
        }
    }

    fn read_log(&mut self, reader: &mut D::Reader) {
        let (text, tunnels) = (self.log.new_lines().unwrap_or_default(), self.tunnels.borrow().clone());
        let mut has_changed = false;
        for event in text.lines().flat_map(|line| reader.read(line, &tunnels)) {
            match event {
                DaemonEvent::Changed => has_changed = true,
                event => self.tell(event),
            }
        }
        if has_changed {
            self.tell(DaemonEvent::Changed);
        }
    }
}

/// A file that a daemon appends to.
struct Log {
    path: PathBuf,
    offset: u64,
}

impl Log {
    fn from_its_end(path: PathBuf) -> Self {
        Self { offset: fs::metadata(&path).map_or(0, |file| file.len()), path }
    }

    fn new_lines(&mut self) -> io::Result<String> {
        let mut file = File::open(&self.path)?;
        let length = file.metadata()?.len();
        let tail = length.saturating_sub(MAX_LOG_BYTES);
        let start = if length < self.offset { tail } else { self.offset.max(tail) };
        let mut read_from = |start| {
            let mut bytes = Vec::new();
            file.seek(SeekFrom::Start(start))?;
            (&file).take(2 * MAX_LOG_BYTES).read_to_end(&mut bytes).map(|_| bytes)
        };
        let mut bytes = read_from(start)?;
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1));
        self.offset = start + bytes.len() as u64;
        if length > MAX_LOG_BYTES {
            let last_part = read_from(tail)?;
            // By name, because closing a file that we had opened for writing would look like the daemon's death.
            nix::unistd::truncate(&self.path, 0)?;
            self.offset = 0;
            let _ = crate::storage::write(&self.path.with_added_extension("1"), last_part);
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn whole_new_lines_are_read_and_the_file_stays_small() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log");
        let mut daemon = File::options().create(true).append(true).open(&path).unwrap();
        daemon.write_all(b"old\n").unwrap();
        let mut log = Log::from_its_end(path.clone());
        let mut after = |text: &str| {
            daemon.write_all(text.as_bytes()).unwrap();
            log.new_lines().unwrap()
        };
        assert_eq!(after("one\ntw"), "one\n");
        assert_eq!(after("o\n"), "two\n");
        assert!(after(&"flood\n".repeat(500_000)).len() as u64 <= MAX_LOG_BYTES);
        assert_eq!(after("three\n"), "three\n");
        assert_eq!(path.metadata().unwrap().len(), 6);
        assert_eq!(path.with_added_extension("1").metadata().unwrap().len(), MAX_LOG_BYTES);
    }
}
