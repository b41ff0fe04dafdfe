//! The open sinks. One that fails says so once, and an event that no sink takes goes to stderr.
//!
//! The journal is written here too: tracing-journald neither escapes text nor lets another thread send it.

use std::{
    io::{self, Write},
    os::unix::net::UnixDatagram,
    path::PathBuf,
    time::Duration,
};

use jiff::{ZonedDateTime, tz::TimeZone};

use super::{file::LogFile, record::Record, settings::Settings};

const SYSLOG_SOCKET: &str = "/dev/log";
const JOURNAL_SOCKET: &str = "/run/systemd/journal/socket";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open the log file {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("cannot start logging: {0}")]
    Start(io::Error),
}

enum Sink {
    Stdout,
    Stderr,
    File(LogFile),
    Syslog(UnixDatagram),
    Journal(UnixDatagram),
}

impl Sink {
    fn write(&mut self, record: &Record, settings: &Settings, now: &ZonedDateTime) -> io::Result<()> {
        match self {
            Self::Stdout => io::stdout().write_all(record.line(settings, now).as_bytes()),
            Self::Stderr => io::stderr().write_all(record.line(settings, now).as_bytes()),
            Self::File(file) => file.write(&record.line(settings, now), now),
            // Addressed each time, so that a restart of the daemon needs no reconnection.
            Self::Syslog(socket) => {
                socket.send_to(record.syslog(settings, now).as_bytes(), SYSLOG_SOCKET).map(drop)
            }
            Self::Journal(socket) => {
                socket.send_to(record.journal(settings, now).as_bytes(), JOURNAL_SOCKET).map(drop)
            }
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Stdout => "stdout".into(),
            Self::Stderr => "stderr".into(),
            Self::File(file) => file.path().display().to_string(),
            Self::Syslog(_) => format!("syslog at {SYSLOG_SOCKET}"),
            Self::Journal(_) => format!("the journal at {JOURNAL_SOCKET}"),
        }
    }
}

pub(super) struct Sinks {
    settings: Settings,
    zone: TimeZone,
    /// Each sink is paired with whether its last write failed.
    sinks: Vec<(Sink, bool)>,
}

impl Sinks {
    pub fn open(settings: &Settings) -> Result<Self, Error> {
        let mut sinks = Vec::new();
        if settings.stdout {
            sinks.push(Sink::Stdout);
        }
        if settings.stderr {
            sinks.push(Sink::Stderr);
        }
        if let Some(file) = &settings.file {
            let opened =
                LogFile::open(file).map_err(|cause| Error::File { path: file.path.clone(), cause })?;
            sinks.push(Sink::File(opened));
        }
        if settings.syslog {
            sinks.push(Sink::Syslog(socket().map_err(Error::Start)?));
        }
        if settings.journal {
            sinks.push(Sink::Journal(socket().map_err(Error::Start)?));
        }
        let sinks = sinks.into_iter().map(|sink| (sink, false)).collect();
        Ok(Self { settings: settings.clone(), zone: TimeZone::try_system().unwrap_or(TimeZone::UTC), sinks })
    }

    pub fn write(&mut self, record: &Record) {
        let now = record.time.to_zoned_datetime(self.zone.clone());
        let mut written = false;
        for (sink, failing) in &mut self.sinks {
            let result = sink.write(record, &self.settings, &now);
            if let Err(cause) = &result
                && !*failing
            {
                let notice = Record::notice(format!("cannot log to {}: {cause}", sink.name()));
                let _ = Sink::Stderr.write(&notice, &self.settings, &now);
            }
            *failing = result.is_err();
            written |= result.is_ok();
        }
        if !written {
            let _ = Sink::Stderr.write(record, &self.settings, &now);
        }
    }
}

fn socket() -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::unbound()?;
    // A hung daemon must not stop the other sinks for good.
    socket.set_write_timeout(Some(Duration::from_millis(250)))?;
    Ok(socket)
}
