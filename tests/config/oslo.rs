//! Agreement with oslo.config 10.8.1, whose results `oslo-cases.json` records.

use std::{collections::BTreeMap, fs};

use clap::Parser;
use neutron_ovn_vpn_agent::config::{self, Arguments};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{arguments, environment, isolated};

#[derive(Deserialize)]
struct Case {
    name: String,
    files: BTreeMap<String, String>,
    argv: Vec<String>,
    env: BTreeMap<String, String>,
    #[serde(default)]
    expect: BTreeMap<String, Value>,
    error: Option<String>,
}

/// The effective values, or the exit status and the message.
fn run(case: &Case) -> Result<Value, (i32, String)> {
    let folder = tempfile::tempdir().unwrap();
    std::env::set_current_dir(folder.path()).unwrap();
    for (name, text) in &case.files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let mut environment = environment(folder.path());
    environment.variables.extend(case.env.clone());
    let arguments =
        arguments(case.argv.iter().map(String::as_str)).map_err(|e| (e.exit_code(), e.to_string()))?;
    let report = config::check_in(&arguments, &environment, true, true).map_err(|e| (1, e.to_string()))?;
    Ok(serde_json::from_str(&report).unwrap())
}

#[test]
fn every_recorded_case_agrees() {
    isolated(&["/etc"], || {
        let cases: Vec<Case> = serde_json::from_str(include_str!("oslo-cases.json")).unwrap();
        assert!(cases.len() > 50);
        for mut case in cases {
            // These two differences are on purpose. oslo.messaging 14 reads that option from [DEFAULT].
            if case.name == "no-inheritance-from-default" {
                case.expect.insert("oslo_messaging_rabbit.rabbit_ha_queues".into(), json!(true));
            }
            if case.name == "utf8-bom" {
                case.error = None;
                case.expect = [("DEFAULT.host".into(), json!("gw1"))].into();
            }
            match (run(&case), &case.error) {
                (Ok(values), None) => {
                    for (key, expected) in &case.expect {
                        assert_eq!(values.get(key), Some(expected), "{}: {key}", case.name);
                    }
                }
                (Err((status, message)), Some(theirs)) => {
                    assert_eq!(status == 2, theirs.starts_with("exit 2"), "{}: {message}", case.name);
                    let option =
                        theirs.split_once("Value for option ").and_then(|(_, rest)| rest.split(' ').next());
                    assert!(message.contains(option.unwrap_or_default()), "{}: {message}", case.name);
                }
                (ours, theirs) => panic!("{}: got {ours:?}, but oslo.config gives {theirs:?}", case.name),
            }
        }
    });
}

#[test]
fn flags_keep_their_order_around_a_subcommand() {
    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        before: Arguments,
        #[command(subcommand)]
        command: Sub,
    }
    #[derive(clap::Subcommand)]
    enum Sub {
        Status {
            #[arg(long)]
            json: bool,
            #[command(flatten)]
            after: Arguments,
        },
    }
    let line =
        Line::parse_from("agent -d status --json --config-file a --nodebug --config-f b -d".split(' '));
    let Sub::Status { json, after } = line.command;
    let flat = arguments("--debug --config-file a --nodebug --config-file b --debug".split(' ')).unwrap();
    assert!(json);
    assert_eq!(line.before.followed_by(after), flat);
}
