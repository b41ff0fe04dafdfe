//! What `check-config` prints.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{
    agent::Config,
    arguments::Arguments,
    environment::Environment,
    error::{Error, Origin},
    ini::section_name,
    kind::Value,
    options,
    sources::Sources,
    values::{Setting, Values},
    warnings,
};
use crate::logging::escape;

const MASK: &str = "****";

/// Returns the report, which ends with a line end.
///
/// The text form fails wherever [`Config::load`] would. The JSON form is for looking into such a
/// failure too: if every value has its type, it gives the values, and any error as `check.error`.
pub fn check(arguments: &Arguments, json: bool, show_secrets: bool) -> Result<String, Error> {
    check_in(arguments, &Environment::of_this_process(), json, show_secrets)
}

pub fn check_in(
    arguments: &Arguments,
    environment: &Environment,
    json: bool,
    show_secrets: bool,
) -> Result<String, Error> {
    let sources = Sources::read(arguments, environment)?;
    let mut values = Values::resolve(&sources, environment)?;
    let config = Config::build(&sources, &mut values, environment);
    let report = Report { sources, values, show_secrets };
    Ok(if json { report.json(config) } else { report.text(&config?) })
}

struct Report {
    sources: Sources,
    values: Values,
    show_secrets: bool,
}

impl Report {
    fn json(&self, config: Result<Config, Error>) -> String {
        let entry = |one: &Setting| (format!("{}.{}", one.group, one.spec.name), json!(self.shown(one)));
        let mut object: serde_json::Map<_, _> = self.values.all().map(entry).collect();
        let (error, warnings) = match config {
            Ok(config) => (None, config.warnings),
            Err(error) => (Some(error.to_string()), warnings::collect(&self.sources.files, &self.values)),
        };
        object.insert("check.error".into(), json!(error));
        object.insert("check.warnings".into(), json!(warnings));
        format!("{:#}\n", serde_json::Value::Object(object))
    }

    fn text(&self, config: &Config) -> String {
        let files = self.sources.files.iter().map(|file| file.path.display().to_string());
        // Two groups share `[ovs] ovsdb_connection`; the help marks the one that is read.
        let in_effect = self.values.all().filter(|one| one.spec.help.is_some() && self.is_in_effect(one));
        let in_effect =
            in_effect.map(|one| format!("{} = {}  ({})", one.title(), self.shown(one), one.resolved.origin));
        let lists = [
            ("Files, of which later ones win", files.collect()),
            ("Set, and in effect", in_effect.collect()),
            ("Set, but without effect on this agent", self.without_effect()),
            ("Warnings", config.warnings.clone()),
        ];
        let mut text = String::new();
        for (heading, lines) in lists.into_iter().filter(|(_, lines)| !lines.is_empty()) {
            let lines: String = lines.iter().map(|line| format!("  {}\n", escape(line))).collect();
            text += &format!("{heading}:\n{lines}\n");
        }
        if self.sources.files.is_empty() {
            text += "No file was named or found; name one with --config-file.\n";
        }
        text + match config.warnings.len() {
            0 => "The configuration is valid.\n",
            _ => "The configuration is valid, but see the warnings.\n",
        }
    }

    fn is_in_effect(&self, setting: &Setting) -> bool {
        setting.is_set() && self.values.is_used(&setting.title())
    }

    /// Gives one line for each section. Values are left out: some are other services' passwords.
    fn without_effect(&self) -> Vec<String> {
        let mut sections = BTreeMap::<String, BTreeSet<&str>>::new();
        for entry in self.sources.files.iter().flat_map(|file| &file.entries) {
            let written = (entry.section.as_str(), entry.key.as_str());
            let (section, key) = options::new_name(written.0, written.1).unwrap_or(written);
            if !self.values.is_used(&options::title(section, key)) {
                sections.entry(entry.section.clone()).or_default().insert(key_shown(written.1));
            }
        }
        let is_outside_files =
            |one: &&Setting| !matches!(one.resolved.origin, Origin::Default | Origin::File { .. });
        for setting in self.values.all().filter(is_outside_files).filter(|one| !self.is_in_effect(one)) {
            sections.entry(section_name(setting.group)).or_default().insert(setting.spec.name);
        }
        sections
            .into_iter()
            .map(|(section, keys)| format!("[{section}] {}", Vec::from_iter(keys).join(", ")))
            .collect()
    }

    fn shown(&self, setting: &Setting) -> Value {
        // A line that was indented by mistake may be someone's password.
        let first_line = |text: &String| {
            text.split_once('\n').map_or(text.clone(), |(first, _)| format!("{first}\n{MASK}"))
        };
        match &setting.resolved.value {
            value if self.show_secrets => value.clone(),
            _ if setting.resolved.secret && (setting.is_set() || !setting.spec.secret) => {
                Value::Text(MASK.into())
            }
            Value::Text(text) => Value::Text(first_line(text)),
            Value::List(items) => Value::List(items.iter().map(first_line).collect()),
            value => value.clone(),
        }
    }
}

/// Where the `=` was forgotten, the "key" runs on into the value, which may be a password.
fn key_shown(key: &str) -> &str {
    key.split(char::is_whitespace).next().unwrap_or(key)
}
