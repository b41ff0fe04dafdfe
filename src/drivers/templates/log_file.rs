//! A daemon's events, as its log file shows them.

use std::{
    fs::{self, FileType},
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    pin::Pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::Result;
use tokio::time::sleep;

use super::inotify::{Watch, Watches};
use crate::drivers::{
    events::{Event, EventSource},
    state::State,
};

/// A daemon logs a change just before it makes it, and many lines at a time.
const SETTLE: Duration = Duration::from_millis(50);
/// A pluto that the Python agent started logs to syslog, so it is polled.
const POLL_WITHOUT_LOG: Duration = Duration::from_secs(3);
/// Beyond this size the log starts anew, and its last part stays in a file ending in `.1`.
const MAX_LOG_BYTES: u64 = 1 << 20;

pub trait LogReader: Default + Send + 'static {
    fn read(&mut self, line: &str) -> Vec<Event>;
}

pub struct LogFollower<R> {
    watch: Arc<Watch>,
    log: Log,
    reader: R,
}

impl<R: LogReader> LogFollower<R> {
    pub fn new(watches: &Watches, run: &Path) -> Result<Self> {
        Ok(Self {
            watch: watches.watch(run)?,
            log: Log::from_its_end(run.join(watches.log)),
            reader: R::default(),
        })
    }

    fn new_events(&mut self) -> Vec<Event> {
        let text = self.log.new_lines().unwrap_or_default();
        text.lines().flat_map(|line| self.reader.read(line)).collect()
    }
}

impl<R: LogReader> EventSource for LogFollower<R> {
    async fn read(
        &mut self,
        beat: Pin<&mut (impl Future<Output = ()> + Send)>,
    ) -> Result<Option<Vec<Event>>> {
        if self.watch.was_closed.swap(false, Ordering::Relaxed) {
            return Ok(None);
        }
        tokio::select! {
            biased;
            () = beat => return Ok(None),
            () = self.watch.changed.notified() => sleep(SETTLE).await,
            () = sleep(POLL_WITHOUT_LOG), if !self.log.path.exists() => return Ok(None),
        }
        Ok(Some(self.new_events()))
    }

    async fn check(&mut self) -> Result<(Vec<Event>, Option<State>)> {
        Ok((self.new_events(), None))
    }
}

/// A file that a daemon appends to.
struct Log {
    path: PathBuf,
    offset: u64,
}

impl Log {
    fn from_its_end(path: PathBuf) -> Self {
        Self { offset: fs::symlink_metadata(&path).map_or(0, |file| file.len()), path }
    }

    fn new_lines(&mut self) -> io::Result<String> {
        let (mut file, opened) =
            crate::storage::open_untrusted(&self.path, nix::fcntl::OFlag::empty(), FileType::is_file)?;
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
            nix::unistd::truncate(opened.as_str(), 0)?;
            self.offset = 0;
            let _ = crate::storage::write(&self.path.with_added_extension("1"), last_part);
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use std::{fs::File, io::Write, os::unix::fs::symlink};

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

    #[test]
    fn a_link_or_a_pipe_in_the_place_of_the_log_is_neither_read_nor_emptied() {
        let directory = tempfile::tempdir().unwrap();
        let [link, pipe, other] = ["link", "pipe", "other"].map(|name| directory.path().join(name));
        fs::write(&other, "a key\n".repeat(500_000)).unwrap();
        symlink(&other, &link).unwrap();
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        for path in [link, pipe] {
            assert_eq!(crate::storage::tail(&path), "");
            assert!(Log { path, offset: 0 }.new_lines().is_err());
        }
        assert_eq!(other.metadata().unwrap().len(), 3_000_000);
    }
}
