//! Keeps `docs/reference/options.md` and the sample file true. `UPDATE_DOCS=1` rewrites them.

use std::{collections::BTreeMap, fs, path::Path};

use neutron_ovn_vpn_agent::config::options::{self, Fallback, Spec};

use crate::{
    support::{check, load},
    takes::takes,
};

const PAGE_HEAD: &str = "\
# Options

<!-- This page is written by `UPDATE_DOCS=1 cargo test --test config manual`. -->

These are the options that the agent knows, by section. [Configuration](configuration.md) says where values
come from and how files are written. The credentials in `[neutron]` are described with
[high availability](../guides/high-availability.md#credentials).

A value of the wrong type always stops the start. The narrower limits under \"Takes\" apply while the option is
in use: `log_rotate_interval`, for example, counts only with rotation by `interval`.
";

const SAMPLE_HEAD: &str = "\
# neutron-ovn-vpn-agent --config-file /etc/neutron/neutron.conf --config-file THIS_FILE
#
# Every option is shown with its default. Most sites set only [ovs] ovsdb_connection and
# [ovn] ovn_sb_connection here, and take transport_url and the queue options from neutron.conf,
# since those must equal the server's. `neutron-ovn-vpn-agent check-config` checks the files.
#
# Only the credentials in [neutron] are left out: see docs/guides/high-availability.md.
#
# Do not indent options or put comments after values. Write $$ for a dollar sign.
";

/// The sections of a file, each with its options that have an effect, or those that have none.
fn sections(effective: bool) -> Vec<(String, Vec<&'static Spec>)> {
    let mut sections: Vec<(String, Vec<_>)> = Vec::new();
    for (group, spec) in options::all().filter(|(_, spec)| spec.help.is_some() == effective) {
        let section = if group == "DEFAULT" { group.into() } else { group.to_lowercase() };
        match sections.last_mut() {
            _ if (group, spec.name) == ("OVS", "ovsdb_connection") => {}
            Some((last, specs)) if *last == section => specs.push(spec),
            _ => sections.push((section, vec![spec])),
        }
    }
    sections
}

fn default(spec: &Spec) -> &'static str {
    match spec.default {
        Fallback::Unset => "",
        Fallback::Text(text) => text,
        Fallback::HostName => "<the host name>",
        Fallback::Program => "<the program name>",
    }
}

fn page() -> String {
    let mut text = String::from(PAGE_HEAD);
    for (section, specs) in sections(true) {
        text += &format!("\n## [{section}]\n\n| Option | Takes | Default | Meaning |\n|---|---|---|---|\n");
        for spec in specs {
            let default =
                if default(spec).is_empty() { String::new() } else { format!("`{}`", default(spec)) };
            text +=
                &format!("| `{}` | {} | {default} | {} |\n", spec.name, takes(spec).text, spec.help.unwrap());
        }
    }
    text += "\n## Checked, but without effect\n\n";
    text += "These belong to the Python agent. Their types are checked as it checks them.\n\n";
    text += "| Section | Options |\n|---|---|\n";
    for (section, specs) in sections(false) {
        let names: Vec<_> = specs.iter().map(|spec| format!("`{}`", spec.name)).collect();
        text += &format!("| `[{section}]` | {} |\n", names.join(", "));
    }
    text
}

fn comment(text: &str) -> String {
    let mut lines = vec![String::from("#")];
    for word in text.replace('`', "").split(' ') {
        if lines.last().unwrap().len() + word.len() > 95 {
            lines.push("#".into());
        }
        *lines.last_mut().unwrap() += &format!(" {word}");
    }
    lines.join("\n")
}

fn sample() -> String {
    let mut text = String::from(SAMPLE_HEAD);
    for (section, specs) in sections(true) {
        text += &format!("\n[{section}]\n");
        for spec in specs {
            let assignment = format!("#{} = {}", spec.name, default(spec));
            let help = comment(&format!("{} ({})", spec.help.unwrap(), takes(spec).text));
            text += &format!("\n{help}\n{}\n", assignment.trim_end());
        }
    }
    text
}

fn assert_current(path: &str, expected: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(path, expected).unwrap();
    }
    let present = fs::read_to_string(&path).unwrap();
    assert!(present == expected, "{} is stale: run this test with UPDATE_DOCS=1", path.display());
}

#[test]
fn the_reference_lists_every_option() {
    assert_current("docs/reference/options.md", &page());
}

#[test]
fn the_sample_lists_every_option() {
    assert_current("etc/neutron_ovn_vpn_agent.ini", &sample());
}

#[test]
fn the_samples_values_are_the_defaults() {
    let sample = sample();
    let is_value = |line: &&str| !line.starts_with(' ') && line.contains(" = ") && !line.contains('<');
    let lines: Vec<_> =
        sample.lines().map(|line| line.strip_prefix('#').filter(is_value).unwrap_or(line)).collect();
    let mut defaults = load("").unwrap();
    // Naming the default socket ends the search for others.
    defaults.switch.remotes.truncate(1);
    assert_eq!(load(lines.join("\n")).unwrap(), defaults);
}

#[test]
fn exactly_the_documented_options_have_an_effect() {
    let common = "log_dir=/l use_syslog=1 rate_limit_interval=1 rate_limit_burst=1 ssl=1 use_queue_manager=1 host=a \
                  hostname=a processname=a ovn_sb_connection=ssl:a:1 ovsdb_connection=ssl:a:1 ovn_sb_private_key=k \
                  ovn_sb_certificate=c ovn_sb_ca_cert=c ssl_key_file=k ssl_cert_file=c ssl_ca_cert_file=c ssl_ca_file=c \
                  tls_minimum_version=1.2 tls_maximum_version=1.3 ssl_enforce_hostname_verification=1";
    let mut in_effect = String::new();
    for own in ["log_rotation_type=size", "log_rotation_type=interval vpn_device_driver=libreswan"] {
        let chosen: BTreeMap<_, _> =
            common.split(' ').chain(own.split(' ')).filter_map(|p| p.split_once('=')).collect();
        let assign = |(group, spec): (_, &Spec)| {
            format!("[{group}]\n{}={}\n", spec.name, chosen.get(spec.name).unwrap_or(&default(spec)))
        };
        let report = check(&options::all().map(assign).collect::<String>(), false).unwrap();
        let (effective, rest) = report.split_once("Set, but without effect").unwrap();
        in_effect += effective;
        for (section, specs) in sections(false) {
            let line = rest.lines().find(|line| line.starts_with(&format!("  [{section}] "))).unwrap();
            for spec in specs {
                assert!(line.split([' ', ',']).any(|name| name == spec.name), "{} is used", spec.name);
            }
        }
    }
    for (section, specs) in sections(true) {
        for spec in specs {
            assert!(
                in_effect.contains(&format!("  [{section}] {} = ", spec.name)),
                "{} is unused",
                spec.name
            );
        }
    }
}
