//! One event, and its form for each sink. Every form escapes control characters, so that text
//! from a tenant or a peer cannot start a line of its own or drive a terminal.

use std::fmt::{self, Write};

use jiff::{Timestamp, ZonedDateTime, fmt::strtime};
use serde_json::json;
use tracing::{
    Level,
    field::{Field, Visit},
};

use super::settings::Settings;

/// Longer messages and fields are cut, so that a record fits in a datagram.
const MAX_TEXT_BYTES: usize = 8 << 10;

#[derive(Clone, Default)]
pub(super) struct Fields {
    pub message: String,
    pub named: Vec<(&'static str, String)>,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        let mut text = value[..value.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        if text.len() < value.len() {
            text.push_str("[cut]");
        }
        match field.name() {
            "message" => self.message = text,
            name => {
                self.named.retain(|(earlier, _)| *earlier != name);
                self.named.push((name, text));
            }
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

pub(super) struct Record {
    pub time: Timestamp,
    pub level: Level,
    pub target: &'static str,
    pub fields: Fields,
}

impl Record {
    /// A warning from the log about itself.
    pub fn notice(message: String) -> Self {
        let fields = Fields { message, named: Vec::new() };
        Self { time: Timestamp::now(), level: Level::WARN, target: module_path!(), fields }
    }

    /// The line for a stream or a file, in oslo.log's layout, with its line end.
    pub fn line(&self, settings: &Settings, now: &ZonedDateTime) -> String {
        if settings.json {
            return self.json(settings, now) + "\n";
        }
        let date = date(settings, now);
        let milliseconds = now.millisecond();
        let pid = std::process::id();
        format!(
            "{date}.{milliseconds:03} {pid} {} {} [-] {}\n",
            self.level_name().0,
            self.logger(),
            self.text()
        )
    }

    /// Formats the record by RFC 3164, as syslog(3) sends it.
    pub fn syslog(&self, settings: &Settings, now: &ZonedDateTime) -> String {
        let priority = settings.facility.0 * 8 + self.severity();
        let body = if settings.json {
            self.json(settings, now)
        } else {
            format!("{} {} [-] {}", self.level_name().0, self.logger(), self.text())
        };
        let date = now.strftime("%b %e %H:%M:%S");
        let program = escape(&settings.program);
        format!("<{priority}>{date} {program}[{}]: {body}", std::process::id())
    }

    /// Uses the journal's native protocol. Fields get a prefix, so that none can pose as the journal's own.
    pub fn journal(&self, settings: &Settings, now: &ZonedDateTime) -> String {
        let mut entry = format!(
            "MESSAGE={}\nPRIORITY={}\nSYSLOG_FACILITY={}\nSYSLOG_IDENTIFIER={}\nLOGGER_NAME={}\n",
            if settings.json { self.json(settings, now) } else { self.text() },
            self.severity(),
            settings.facility.0,
            escape(&settings.program),
            self.logger(),
        );
        for (name, value) in &self.fields.named {
            let name = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let _ = writeln!(entry, "VPN_{name}={}", escape(value));
        }
        entry
    }

    /// Gives the message, then each `name=value`. A value that could pass for several fields is quoted.
    fn text(&self) -> String {
        let mut text = escape(&self.fields.message);
        for (name, value) in &self.fields.named {
            let _ = if value.is_empty() || value.contains([' ', '"', '=']) {
                write!(text, " {name}=\"{}\"", escape(&value.replace('\\', "\\\\").replace('"', "\\\"")))
            } else {
                write!(text, " {name}={}", escape(value))
            };
        }
        text
    }

    /// Formats the record with the keys of oslo.log's JSON formatter, which log pipelines already parse.
    fn json(&self, settings: &Settings, now: &ZonedDateTime) -> String {
        let (levelname, levelno) = self.level_name();
        let extra: serde_json::Map<_, _> =
            self.fields.named.iter().map(|(name, value)| ((*name).into(), escape(value).into())).collect();
        json!({
            "message": escape(&self.fields.message),
            "asctime": date(settings, now),
            "created": self.time.as_microsecond() as f64 / 1e6,
            "name": self.logger(),
            "levelname": levelname,
            "levelno": levelno,
            "process": std::process::id(),
            "hostname": nix::unistd::gethostname().unwrap_or_default().to_string_lossy(),
            "extra": extra,
        })
        .to_string()
    }

    fn logger(&self) -> String {
        self.target.replace("::", ".")
    }

    /// Returns the level's name and number in Python.
    fn level_name(&self) -> (&'static str, u8) {
        match self.level {
            Level::ERROR => ("ERROR", 40),
            Level::WARN => ("WARNING", 30),
            Level::INFO => ("INFO", 20),
            _ => ("DEBUG", 10),
        }
    }

    fn severity(&self) -> u8 {
        match self.level {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        }
    }
}

fn date(settings: &Settings, now: &ZonedDateTime) -> String {
    escape(&strtime::format(&settings.date_format, now).unwrap_or_else(|_| now.datetime().to_string()))
}

/// Spells out control characters, and those that break a line or reorder it.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Whether a character could drive a terminal, break a line or reorder it.
pub(crate) fn needs_escape(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
