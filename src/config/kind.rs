//! The types of options, and how oslo.config reads each from text.

use std::{fmt, net::IpAddr};

use serde::Serialize;

use super::ini::is_invisible;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Text,
    Boolean,
    Integer {
        min: i64,
        max: i64,
    },
    Float {
        min: f64,
        max: f64,
    },
    /// The value is a list of items between commas.
    List,
    /// Every assignment adds an item.
    Repeated,
    Choice(&'static [&'static str]),
    ChoiceInAnyCase(&'static [&'static str]),
    Host,
    /// An OVSDB remote.
    Remote,
    Remotes,
}

/// A typed value. It has no `Debug`, as it may be a password.
#[derive(Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub(super) enum Value {
    Unset,
    Text(String),
    Boolean(bool),
    Integer(i64),
    Float(f64),
    List(Vec<String>),
}

impl Kind {
    /// Returns `None` if the text is not of this kind.
    pub(super) fn parse(self, text: &str) -> Option<Value> {
        let as_text = |valid: bool| valid.then(|| Value::Text(text.into()));
        match self {
            Self::Text => as_text(true),
            Self::Boolean => match text.to_ascii_lowercase().as_str() {
                "true" | "1" | "on" | "yes" => Some(Value::Boolean(true)),
                "false" | "0" | "off" | "no" => Some(Value::Boolean(false)),
                _ => None,
            },
            Self::Integer { .. } | Self::Float { .. } if text.trim().is_empty() => Some(Value::Unset),
            Self::Integer { min, max } => {
                number(text).filter(|n| (min..=max).contains(n)).map(Value::Integer)
            }
            Self::Float { min, max } => number(text).filter(|n| (min..=max).contains(n)).map(Value::Float),
            Self::List => Some(Value::List(items(text))),
            Self::Repeated => Some(Value::List(vec![text.into()])),
            Self::Choice(choices) => as_text(choices.contains(&text)),
            Self::ChoiceInAnyCase(choices) => as_text(choices.iter().any(|c| c.eq_ignore_ascii_case(text))),
            Self::Host => host(text).map(|host| Value::Text(host.into())),
            Self::Remote => as_text(is_remote(text)),
            Self::Remotes => {
                Some(items(text)).filter(|all| all.iter().all(|r| is_remote(r))).map(Value::List)
            }
        }
    }

    pub(super) fn is_list(self) -> bool {
        matches!(self, Self::List | Self::Remotes)
    }
}

/// The text completes a message that starts with "expected".
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Text => f.write_str("text"),
            Self::Boolean => f.write_str("true or false"),
            Self::Integer { min: i64::MIN, max: i64::MAX } => f.write_str("a whole number"),
            Self::Integer { min, max: i64::MAX } => write!(f, "a whole number, at least {min}"),
            Self::Integer { min, max } => write!(f, "a whole number from {min} to {max}"),
            Self::Float { min, max } => write!(f, "a number from {min} to {max}"),
            Self::List => f.write_str("a list with commas"),
            Self::Repeated => f.write_str("text; may be repeated"),
            Self::Choice(choices) => write!(f, "one of {}", choices.join(", ")),
            Self::ChoiceInAnyCase(choices) => write!(f, "one of {}, in any case", choices.join(", ")),
            Self::Host => {
                f.write_str("an IP address or a host name of ASCII letters, digits, hyphens and dots")
            }
            Self::Remote => f.write_str("tcp:HOST:PORT, ssl:HOST:PORT or unix:PATH"),
            Self::Remotes => f.write_str("a list with commas of tcp:HOST:PORT, ssl:HOST:PORT or unix:PATH"),
        }
    }
}

/// The text that `$name` stands for, which is Python's.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unset => Ok(()),
            Self::Text(text) => f.write_str(text),
            Self::Boolean(value) => f.write_str(if *value { "True" } else { "False" }),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::List(items) => f.write_str(&items.join(",")),
        }
    }
}

/// Python allows one `_` between two digits.
fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    let text = text.trim();
    let is_digit = |c: char| c.is_ascii_digit();
    let well_placed = |(at, _)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit);
    if !text.match_indices('_').all(well_placed) {
        return None;
    }
    text.replace('_', "").parse().ok()
}

fn items(text: &str) -> Vec<String> {
    match text.trim().trim_end_matches(',') {
        "" => Vec::new(),
        text => text.split(',').map(|item| item.trim().into()).collect(),
    }
}

fn is_remote(text: &str) -> bool {
    matches!(text.split_once(':'), Some(("tcp" | "ssl" | "unix", rest)) if !rest.is_empty())
}

fn host(text: &str) -> Option<&str> {
    if text.parse::<IpAddr>().is_ok() {
        return Some(text);
    }
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    let ends_in_number = name.rsplit('.').next().is_some_and(|last| last.bytes().all(|b| b.is_ascii_digit()));
    (name.len() <= 253 && name.split('.').all(is_label) && !ends_in_number).then_some(name)
}

/// Names the likely mistake in a value that is refused or that looks unintended.
pub(super) fn likely_mistake(kind: Kind, text: &str) -> Option<String> {
    let swallows_a_line =
        |line: &str| !kind.is_list() || line.contains(" = ") || line.starts_with(['#', ';', '[']);
    if text.lines().skip(1).any(swallows_a_line) {
        return Some("the indented line below it is part of the value; remove the indent".into());
    }
    if let Some(character) = text.chars().find(|c| is_invisible(*c)) {
        let code = u32::from(character);
        return Some(format!("it holds the invisible character U+{code:04X}, such as a non-breaking space"));
    }
    if [" #", "\t#", " ;", "\t;", " //"].iter().any(|mark| text.contains(mark)) {
        return Some("a comment after a value is part of the value; give it a line of its own".into());
    }
    if text.contains(['\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}', '\u{201e}']) {
        return Some(
            "it holds typographic quotes, which are part of the value; use plain ones or none".into(),
        );
    }
    if text.contains(['\u{2010}', '\u{2011}', '\u{2013}', '\u{2014}', '\u{2212}']) {
        return Some("it holds a typographic dash; use a plain hyphen".into());
    }
    if text.starts_with(['"', '\'']) || text.ends_with(['"', '\'', ';']) {
        return Some("a quote or semicolon at its start or end is part of the value".into());
    }
    (text != text.trim() && !kind.is_list()).then(|| "it starts or ends with a space".into())
}
