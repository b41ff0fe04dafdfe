//! Operators name loggers in `default_log_levels` and in their log pipelines, so a released name must last.
//!
//! A logger's name is its module's path. A module that moves keeps its old name with `target:`.

use std::{collections::BTreeSet, fs, path::Path};

const CRATE: &str = "neutron_ovn_vpn_agent";

/// These are the modules that log in release 0.1.0.
const RELEASED: [&str; 27] = [
    "agent::hosted",
    "agent::state",
    "cli",
    "drivers",
    "drivers::files::driver",
    "drivers::files::watch",
    "drivers::libreswan::pluto",
    "drivers::strongswan::driver",
    "drivers::strongswan::watch",
    "heartbeat::pulse",
    "logging",
    "namespace::apply",
    "namespace::ports",
    "ovsdb::dialer",
    "ovsdb::switch::task",
    "restore",
    "router",
    "rpc::availability",
    "rpc::declare",
    "rpc::link",
    "rpc::publish",
    "rpc::server",
    "rpc::session",
    "runtime::daemon",
    "runtime::effects",
    "runtime::host",
    "runtime::questions",
];

/// Lists each source file under `folder` as its module's path and its text.
fn modules(folder: &Path, module: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let inner = match path.file_stem().unwrap().to_str().unwrap() {
            "mod" | "lib" => module.to_owned(),
            name => format!("{module}::{name}"),
        };
        if path.is_dir() {
            found.extend(modules(&path, &inner));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.push((inner, fs::read_to_string(path).unwrap()));
        }
    }
    found
}

fn first_literal(text: &str) -> &str {
    text.split('"').nth(1).unwrap()
}

/// Finds the logger of a call, given the text after its `(`. A constant is looked for in the call's file first.
fn loggers_of_call<'a>(
    arguments: &'a str,
    (module, source): &'a (String, String),
    all: &'a [(String, String)],
) -> Vec<&'a str> {
    let Some(target) = arguments.trim_start().strip_prefix("target: ") else { return vec![module] };
    if target.starts_with('"') {
        return vec![first_literal(target)];
    }
    let constant = target.split(',').next().unwrap().rsplit("::").next().unwrap();
    let definition = format!("const {constant}: &");
    let value_in = |source: &'a str| source.split_once(&definition).map(|(_, rest)| first_literal(rest));
    match value_in(source) {
        Some(value) => vec![value],
        None => all.iter().filter_map(|(_, source)| value_in(source)).collect(),
    }
}

/// Finds the loggers of the supervisor's `log!`, which joins each of its prefixes to the name that a call gives.
fn loggers_of_macro(all: &[(String, String)]) -> Vec<String> {
    let literals_after = |text: &'static str| {
        all.iter().flat_map(move |(_, source)| source.split(text).skip(1).map(first_literal))
    };
    let mut loggers = Vec::new();
    for prefix in literals_after("target: concat!(") {
        loggers.extend(literals_after(" log!(").map(|name| format!("{prefix}{name}")));
    }
    loggers
}

#[test]
fn every_released_logger_still_has_messages() {
    let all = modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), CRATE);
    let mut in_use = BTreeSet::from_iter(loggers_of_macro(&all));
    for file in &all {
        for call in ["trace!(", "debug!(", "info!(", "warn!(", "error!("] {
            for arguments in file.1.split(call).skip(1) {
                in_use.extend(loggers_of_call(arguments, file, &all).into_iter().map(String::from));
            }
        }
    }
    let is_lost = |name: &&str| !in_use.contains(&format!("{CRATE}::{name}"));
    let lost: Vec<_> = RELEASED.into_iter().filter(is_lost).collect();
    assert!(lost.is_empty(), "nothing logs as {lost:?} any more; give the messages that moved a `target:`");
}
