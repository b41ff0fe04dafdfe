//! Where the log goes, and how much of it.

use std::{path::PathBuf, time::Duration};

use tracing::level_filters::LevelFilter;

pub const DEFAULT_DATE_FORMAT: &str = "%Y-%m-%d %H:%M:%S";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The name in syslog and the journal.
    pub program: String,
    pub debug: bool,
    /// Levels of the agent's own modules, such as `rpc`; the empty name is the whole agent.
    pub module_levels: Vec<(String, LevelFilter)>,
    pub stdout: bool,
    pub stderr: bool,
    pub file: Option<FileSettings>,
    pub syslog: bool,
    pub journal: bool,
    pub facility: Facility,
    pub json: bool,
    /// The format of dates is strftime's.
    pub date_format: String,
    pub rate_limit: Option<RateLimit>,
    /// The `log_config_append` file that is not obeyed, which the log mentions once.
    pub ignored_python_config: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            program: env!("CARGO_PKG_NAME").into(),
            debug: false,
            module_levels: Vec::new(),
            stdout: true,
            stderr: false,
            file: None,
            syslog: false,
            journal: false,
            facility: Facility::USER,
            json: false,
            date_format: DEFAULT_DATE_FORMAT.into(),
            rate_limit: None,
            ignored_python_config: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileSettings {
    pub path: PathBuf,
    /// `None` leaves rotation to a tool such as logrotate.
    pub rotation: Option<Rotation>,
    /// How many rotated files are kept.
    pub keep: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rotation {
    /// The file is rotated before it would pass this many bytes.
    Size(u64),
    /// The file is rotated whenever the local clock passes a multiple of this interval.
    Every(Duration),
}

/// At most `burst` events are logged in each `interval`, apart from those that `exempt` lets through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    pub interval: Duration,
    pub burst: u32,
    pub exempt: LevelFilter,
}

/// A syslog facility.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facility(pub(super) u8);

impl Facility {
    pub const USER: Self = Self(1);

    /// Takes any case, with or without `LOG_`.
    pub fn from_name(name: &str) -> Option<Self> {
        const FROM_ZERO: [&str; 12] = [
            "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv",
            "ftp",
        ];
        let name = name.to_ascii_lowercase();
        let name = name.strip_prefix("log_").unwrap_or(&name);
        match name.strip_prefix("local").map(str::as_bytes) {
            Some([digit @ b'0'..=b'7']) => Some(Self(16 + digit - b'0')),
            _ => (0..).zip(FROM_ZERO).find(|(_, known)| *known == name).map(|(code, _)| Self(code)),
        }
    }
}
