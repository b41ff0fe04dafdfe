//! The log's settings and its handle.

use std::{fmt::Debug, io, path::PathBuf, time::Duration};

use neutron_ovn_vpn_agent::logging::{
    self, Error, Facility, FileSettings, Handle, RateLimit, Rotation, Settings,
};
use tracing::level_filters::LevelFilter;

use super::any;

structs! {
    Settings {
        program: String,
        debug: bool,
        module_levels: Vec<(String, LevelFilter)>,
        stdout: bool,
        stderr: bool,
        file: Option<FileSettings>,
        syslog: bool,
        journal: bool,
        facility: Facility,
        json: bool,
        date_format: String,
        rate_limit: Option<RateLimit>,
        ignored_python_config: Option<PathBuf>,
    }
    FileSettings { path: PathBuf, rotation: Option<Rotation>, keep: u32 }
    RateLimit { interval: Duration, burst: u32, exempt: LevelFilter }
}

enums! {
    Rotation { Size(u64), Every(Duration) }
    Error { File { path: PathBuf, cause: io::Error }, Start(io::Error) }
}

functions! {
    logging::init(&Settings) -> Result<Handle, Error>;
    logging::escape(&str) -> String;
    Handle::reload(&Handle, &Settings) -> Result<(), Error>;
    Handle::flush(&Handle) -> ();
    Facility::from_name(&str) -> Option<Facility>;
}

constants! {
    logging::DEFAULT_DATE_FORMAT: &str;
    Facility::USER: Facility;
}

traits! {
    [Send + Sync] for Handle, Settings;
    [Clone + Debug + Default + Eq] for Settings;
    [Clone + Debug + Eq] for FileSettings;
    [Copy + Debug + Eq] for Facility, RateLimit, Rotation;
    [std::error::Error + Send + Sync] for Error;
}
