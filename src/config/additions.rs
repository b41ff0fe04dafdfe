//! The options that `Config` lacks. Its fields are all public, so a further one would break its users.

use std::{path::PathBuf, time::Duration};

use super::{
    DataPath, Error, Exceptions,
    device_driver::{self, DriverKind},
    sections::rabbit,
    values::{Setting, Values},
};
use crate::{api::Credentials, model::Profile};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Additions {
    pub profile: Profile,
    /// Why the agent must not run, if the L3 agent is told to do the same work.
    pub loaded_extension: Option<String>,
    /// The driver that the operator has pinned, if any.
    pub driver: Option<DriverKind>,
    pub workarounds: Exceptions,
    pub data_path: DataPath,
    pub sandbox: SandboxOptions,
    pub history: HistoryLimits,
    pub automatic_failover: bool,
    pub initiate_after_move: bool,
    /// The broker's certificate need not be for the name or address in `transport_url`.
    pub skips_name_check: bool,
    /// This is `None` without a `[neutron]` section. A fault there must not stop the agent.
    pub credentials: Option<Result<Credentials, String>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SandboxOptions {
    pub is_off: bool,
    pub read_only: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
}

/// A history with no room is not kept.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct HistoryLimits {
    pub max_age: Duration,
    pub max_bytes: u64,
}

impl Additions {
    pub(super) fn read(values: &Values) -> Result<Self, Error> {
        let driver = match values.get("vpnagent", "driver").text().to_ascii_lowercase().as_str() {
            "vici" => Some(DriverKind::Vici),
            "starter" => Some(DriverKind::Starter),
            "libreswan" => Some(DriverKind::Libreswan),
            _ => None,
        };
        let sandbox = SandboxOptions {
            is_off: !values.get("vpnagent", "sandbox").is_on(),
            read_only: absolute_paths(values.get("vpnagent", "sandbox_read_only_paths"))?,
            writable: absolute_paths(values.get("vpnagent", "sandbox_writable_paths"))?,
        };
        let profile = device_driver::profile(values)?;
        Ok(Self {
            profile,
            loaded_extension: device_driver::loaded_extension(values, profile),
            driver,
            workarounds: Exceptions::read(values.get("vpnagent", "workarounds"))?,
            data_path: DataPath::read(values),
            sandbox,
            history: HistoryLimits {
                max_age: values.get("vpnagent", "history_max_age").seconds()?,
                max_bytes: values.get("vpnagent", "history_max_size_mb").within(0..=i32::MAX as u64)? << 20,
            },
            automatic_failover: profile == Profile::Ovn
                && values.get("vpnagent", "automatic_failover").is_on(),
            initiate_after_move: values.get("vpnagent", "initiate_after_move").is_on(),
            skips_name_check: rabbit::name_check_off(values).is_some(),
            credentials: values.credentials.clone(),
        })
    }

    /// Returns `None` if there are none, and none are needed.
    pub fn usable_credentials(&self) -> Result<Option<&Credentials>, &str> {
        match &self.credentials {
            None if self.automatic_failover => {
                Err("[vpnagent] automatic_failover needs credentials in [neutron]")
            }
            None => Ok(None),
            Some(credentials) => credentials.as_ref().map(Some).map_err(String::as_str),
        }
    }
}

fn absolute_paths(setting: &Setting) -> Result<Vec<PathBuf>, Error> {
    let read = |item: &String| {
        let path = PathBuf::from(item);
        let is_plain =
            path.is_absolute() && path.file_name().is_some() && !path.iter().any(|part| part == "..");
        is_plain
            .then_some(path)
            .ok_or_else(|| setting.unexpected_item("absolute paths below /, without `..`", item))
    };
    setting.list().iter().filter(|item| !item.is_empty()).map(read).collect()
}
