//! Agreement with the options of each OpenStack release since 2024.1, which `list-options` records.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{check, load};

const MIGRATION: &str = include_str!("../../docs/guides/migration.md");

#[derive(Deserialize)]
struct Known {
    section: String,
    name: String,
    kind: String,
    default: Value,
    old: Option<(String, String)>,
}

fn all() -> Vec<Known> {
    serde_json::from_str(include_str!("release-options.json")).unwrap()
}

fn values(text: &str) -> Value {
    serde_json::from_str(&check(text, true).unwrap()).unwrap()
}

impl Known {
    fn key(&self) -> String {
        format!("{}.{}", self.section.replace("openswan", "libreswan"), self.name)
    }

    /// Returns a valid value that is not the default.
    fn sample(&self) -> Value {
        match (self.kind.as_str(), self.name.as_str()) {
            ("BoolOpt", _) => json!(self.default != true),
            ("IntOpt", _) => json!(7),
            ("FloatOpt", _) => json!(2.5),
            (_, "rabbit_login_method") => json!("PLAIN"),
            _ => json!("/srv/a"),
        }
    }
}

#[test]
fn each_option_has_its_default_or_the_migration_guide_names_it() {
    let defaults = values("");
    for option in all() {
        let is_same = defaults.get(option.key()).is_some_and(|ours| match &option.default {
            Value::Null => true,
            Value::String(theirs) if theirs.starts_with('$') => {
                *ours == theirs.replace("$state_path", "/var/lib/neutron")
            }
            theirs => ours == theirs || (ours.is_null() && *theirs == ""),
        });
        // Neutron sets its own exchange.
        let is_excused =
            option.name == "control_exchange" || MIGRATION.contains(&format!("`{}`", option.name));
        assert!(is_same || is_excused, "{} has the default {}", option.key(), option.default);
    }
}

#[test]
fn each_old_name_sets_its_option() {
    let renamed = all().into_iter().filter_map(|option| {
        let moved = (option.section == "openswan").then(|| (option.section.clone(), option.name.clone()));
        Some((option.old.clone().or(moved)?, option))
    });
    let renamed: Vec<_> = renamed.collect();
    assert!(renamed.len() > 20);
    for ((section, name), option) in renamed {
        let sample = option.sample();
        let text = format!("[{section}]\n{name} = {}\n", sample.to_string().trim_matches('"'));
        assert_eq!(values(&text)[option.key()], sample, "{text}");
    }
}

#[test]
fn only_an_explicit_false_turns_the_name_check_off_and_is_warned_of() {
    for (line, warnings) in [
        ("", 0),
        ("ssl_enforce_hostname_verification = true", 0),
        ("ssl_enforce_hostname_verification = false", 1),
    ] {
        let config = load(format!(
            "[oslo_messaging_rabbit]\nrabbit_use_ssl = true\nkombu_ssl_ca_certs = /ca.pem\n{line}\n"
        ));
        let config = config.unwrap();
        assert_eq!(config.rpc.tls.unwrap().ca_file, Some("/ca.pem".into()));
        let count = |words| config.warnings.iter().filter(|warning| warning.contains(words)).count();
        assert_eq!((count("name is not checked"), count("counts as")), (warnings, 2), "{line}");
    }
}
