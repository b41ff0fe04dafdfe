//! Finds the credentials for Neutron's API: in `[neutron]`, and for commands also in `OS_*` and `clouds.yaml`.
//!
//! `[neutron]` is kept out of the table of options, so that no fault in it stops the agent.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::{arguments::Arguments, environment::Environment, resolve::Resolver, sources::Sources};
use crate::api::{Credentials, OPTION_NAMES};

pub(super) const SECTION: &str = "neutron";
/// The names that the `openstack` command has for some of keystoneauth's.
const CLIENT_NAMES: [(&str, &str); 7] = [
    ("cacert", "cafile"),
    ("cert", "certfile"),
    ("key", "keyfile"),
    ("api_timeout", "timeout"),
    ("default_domain", "default_domain_id"),
    ("tenant_name", "project_name"),
    ("network_endpoint_override", "endpoint_override"),
];

type Options = BTreeMap<String, String>;

/// Returns `None` if the section names no way to log in.
pub(super) fn of_agent(sources: &Sources, environment: &Environment) -> Option<Result<Credentials>> {
    let mut resolver = Resolver::new(sources, environment);
    let mut is_set =
        |name| resolver.resolve(SECTION, name).map_or(true, |one| !one.value.to_string().is_empty());
    (is_set("auth_type") || is_set("auth_url")).then(|| {
        let read = |name: &str| Ok((name.to_owned(), resolver.resolve(SECTION, name)?.value.to_string()));
        let options = OPTION_NAMES.into_iter().map(read).collect::<Result<_>>()?;
        Credentials::from_options(&options).context("[neutron]")
    })
}

/// A cloud beats the variables, and they beat `[neutron]`. The three are never mixed.
pub fn of_command(arguments: &Arguments, cloud: Option<&str>) -> Result<Credentials> {
    let environment = Environment::of_this_process();
    let variable = |name| environment.variables.get(name).map(String::as_str).filter(|text| !text.is_empty());
    if let Some(cloud) = cloud.or(variable("OS_CLOUD")) {
        let options = of_cloud(cloud, &environment)?;
        return Credentials::from_options(&options).with_context(|| format!("cloud {cloud:?}"));
    }
    if variable("OS_AUTH_URL").or(variable("OS_AUTH_TYPE")).is_some() {
        let pairs = environment.variables.iter().filter_map(|(name, value)| {
            Some((name.strip_prefix("OS_")?.to_ascii_lowercase(), value.clone()))
        });
        return Credentials::from_options(&as_client(pairs.collect())).context("the OS_ variables");
    }
    of_agent(&Sources::read(arguments, &environment)?, &environment).context(
        "no credentials for Neutron's API: fill in [neutron], source an openrc, or give --os-cloud",
    )?
}

/// Gives the `openstack` command's options keystoneauth's names, and its default interface.
fn as_client(mut options: Options) -> Options {
    for (old, new) in CLIENT_NAMES {
        if let Some(value) = options.remove(old) {
            options.entry(new.into()).or_insert(value);
        }
    }
    if options.get("verify").is_some_and(|verify| verify.eq_ignore_ascii_case("false")) {
        options.insert("insecure".into(), "true".into());
    }
    options.entry("interface".into()).or_insert("public".into());
    options
}

fn of_cloud(cloud: &str, environment: &Environment) -> Result<Options> {
    let personal = environment.variables.get("XDG_CONFIG_HOME").map_or("~/.config", String::as_str);
    let folders = [
        ".".into(),
        environment.expand_home(&Path::new(personal).join("openstack")),
        "/etc/openstack".into(),
    ];
    let find = |variable, stem| {
        let usual = folders
            .iter()
            .flat_map(|folder: &PathBuf| ["yaml", "yml"].map(|end| folder.join(format!("{stem}.{end}"))));
        environment
            .variables
            .get(variable)
            .map(PathBuf::from)
            .into_iter()
            .chain(usual)
            .find(|path| path.exists())
    };
    let clouds = find("OS_CLIENT_CONFIG_FILE", "clouds")
        .context("there is no clouds.yaml here, in ~/.config/openstack or in /etc/openstack")?;
    let mut options = Options::new();
    for path in [clouds.clone()].into_iter().chain(find("OS_CLIENT_SECURE_FILE", "secure")) {
        let read = || entry(&fs::read_to_string(&path)?, cloud);
        options.extend(read().with_context(|| format!("cannot read {}", path.display()))?);
    }
    anyhow::ensure!(!options.is_empty(), "{} has no cloud {cloud:?}", clouds.display());
    Ok(as_client(options))
}

/// Returns the cloud's own settings and those under its `auth`.
fn entry(yaml: &str, cloud: &str) -> Result<Options> {
    // The parser's message would quote the lines around the fault.
    let file: Value = serde_saphyr::from_str(yaml).map_err(|error| match error.location() {
        Some(place) => anyhow!("line {} is not valid YAML", place.line()),
        None => anyhow!("it is not valid YAML"),
    })?;
    let cloud = &file["clouds"][cloud];
    let settings = [cloud, &cloud["auth"]].into_iter().filter_map(Value::as_object).flatten();
    let scalars = settings.filter_map(|(name, value)| match value {
        Value::String(text) => Some((name.replace('-', "_"), text.clone())),
        Value::Bool(_) | Value::Number(_) => Some((name.replace('-', "_"), value.to_string())),
        _ => None,
    });
    Ok(scalars.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cloud_is_read_as_the_openstack_command_reads_it() {
        let yaml = "\u{feff}clouds:\r\n  a: &base\r\n    verify: false\r\n    cacert: /ca.pem\r\n    auth:\r\n      \
            password: 1234\r\n  b:\r\n    <<: *base\r\n    region-name: two\r\n";
        let options = as_client(entry(yaml, "b").unwrap());
        let expected = [
            ("insecure", "true"),
            ("cafile", "/ca.pem"),
            ("password", "1234"),
            ("region_name", "two"),
            ("interface", "public"),
        ];
        for (name, value) in expected {
            assert_eq!(options[name], value, "{name}");
        }
        assert!(entry(yaml, "c").unwrap().is_empty());
    }

    #[test]
    fn a_fault_gives_its_line_and_not_its_text() {
        let fault = entry("clouds:\n  a:\n    password: hunter2: x\n", "a").unwrap_err();
        assert_eq!(format!("{fault:#}"), "line 3 is not valid YAML");
    }
}
