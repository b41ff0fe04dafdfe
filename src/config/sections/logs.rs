//! oslo.log's options, as the settings of our log.

use std::{path::PathBuf, time::Duration};

use jiff::{Timestamp, fmt::strtime, tz::TimeZone};
use tracing::level_filters::LevelFilter;

use crate::{
    config::{
        error::Error,
        values::{MAX_NUMBER, Values},
    },
    logging::{Facility, FileSettings, RateLimit, Rotation, Settings},
};

const LEVELS: &str = "CRITICAL, ERROR, WARNING, INFO or DEBUG";

pub(in crate::config) fn settings(values: &Values, program: &str) -> Result<Settings, Error> {
    let get = |name| values.get("DEFAULT", name);
    let mut settings = Settings {
        program: program.into(),
        debug: get("debug").is_on(),
        ignored_python_config: get("log_config_append").path()?,
        ..Settings::default()
    };
    // As in oslo.log, that option replaces all the others.
    if settings.ignored_python_config.is_some() {
        return Ok(settings);
    }
    settings.module_levels = module_levels(values)?;
    settings.file = path(values, program)?.map(|path| file(values, path)).transpose()?;
    settings.stderr = get("use_stderr").is_on();
    settings.syslog = get("use_syslog").is_on();
    settings.journal = get("use_journal").is_on();
    settings.stdout = settings.file.is_none() && !settings.stderr && !settings.journal;
    settings.json = get("use_json").is_on();
    settings.rate_limit = rate_limit(values)?;
    if settings.syslog || settings.journal {
        let facility = get("syslog_log_facility");
        settings.facility = Facility::from_name(facility.text())
            .ok_or_else(|| facility.unexpected("a syslog facility, such as LOG_USER or LOG_LOCAL0"))?;
    }
    let date_format = get("log_date_format");
    settings.date_format = date_format.line()?.into();
    strtime::format(&settings.date_format, &Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC))
        .map_err(|_| date_format.unexpected("a strftime format"))?;
    Ok(settings)
}

fn path(values: &Values, program: &str) -> Result<Option<PathBuf>, Error> {
    let file = values.get("DEFAULT", "log_file");
    Ok(match (values.get("DEFAULT", "log_dir").path()?, file.line()?) {
        (None, _) => file.path()?,
        (Some(folder), "") => Some(folder.join(format!("{program}.log"))),
        (Some(folder), name) => Some(folder.join(name)),
    })
}

fn file(values: &Values, path: PathBuf) -> Result<FileSettings, Error> {
    const DAY: Duration = Duration::from_secs(86_400);
    let get = |name| values.get("DEFAULT", name);
    let every = |unit| Ok::<_, Error>(get("log_rotate_interval").seconds()? * unit);
    let rotation = match get("log_rotation_type").text().to_ascii_lowercase().as_str() {
        "size" => {
            let bytes = u64::from(get("max_logfile_size_mb").within(0..=MAX_NUMBER)?) << 20;
            (bytes > 0).then_some(Rotation::Size(bytes))
        }
        "interval" => Some(Rotation::Every(
            match get("log_rotate_interval_type").text().to_ascii_lowercase().as_str() {
                "seconds" => every(1)?,
                "minutes" => every(60)?,
                "hours" => every(3600)?,
                "days" => every(86_400)?,
                "midnight" => DAY,
                _ => 7 * DAY,
            },
        )),
        _ => None,
    };
    let keep = if rotation.is_some() { get("max_logfile_count").within(0..=MAX_NUMBER)? } else { 0 };
    Ok(FileSettings { path, rotation: rotation.filter(|_| keep > 0), keep })
}

fn rate_limit(values: &Values) -> Result<Option<RateLimit>, Error> {
    let get = |name| values.get("DEFAULT", name);
    let interval = get("rate_limit_interval");
    let burst = get("rate_limit_burst");
    if interval.integer() < 1 || burst.integer() < 1 {
        return Ok(None);
    }
    let except = get("rate_limit_except_level");
    let exempt = match except.text() {
        "" => LevelFilter::OFF,
        name => level(name).ok_or_else(|| except.unexpected(LEVELS))?,
    };
    Ok(Some(RateLimit { interval: interval.seconds()?, burst: burst.within(1..=MAX_NUMBER)?, exempt }))
}

fn module_levels(values: &Values) -> Result<Vec<(String, LevelFilter)>, Error> {
    let setting = values.get("DEFAULT", "default_log_levels");
    let mut levels = Vec::new();
    for (logger, name) in setting.list().iter().filter_map(|item| item.split_once('=')) {
        let module = match logger.trim() {
            "neutron_vpnaas" | "neutron_ovn_vpn_agent" => Some(""),
            logger => logger.strip_prefix("neutron_ovn_vpn_agent."),
        };
        if let Some(module) = module {
            let level = level(name.trim()).ok_or_else(|| setting.unexpected_item(LEVELS, name))?;
            levels.push((module.replace('.', "::"), level));
        }
    }
    Ok(levels)
}

/// Finds a level by its name in Python. The agent logs nothing as CRITICAL.
fn level(name: &str) -> Option<LevelFilter> {
    Some(match name.to_ascii_uppercase().as_str() {
        "CRITICAL" | "FATAL" => LevelFilter::OFF,
        "ERROR" => LevelFilter::ERROR,
        "WARNING" | "WARN" => LevelFilter::WARN,
        "INFO" => LevelFilter::INFO,
        "DEBUG" => LevelFilter::DEBUG,
        "TRACE" => LevelFilter::TRACE,
        _ => return None,
    })
}
