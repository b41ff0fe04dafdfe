//! The agent's configuration, checked and ready to use.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use super::{
    additions::Additions,
    arguments::Arguments,
    device_driver,
    environment::Environment,
    error::Error,
    sections::{
        databases,
        ipsec::{self, IpsecOptions},
        logs,
        ports::{self, PortOptions},
        rabbit,
    },
    sources::Sources,
    values::Values,
    warnings,
};
use crate::{logging, model::Profile, ovsdb, rpc};

/// The agent's configuration, apart from the options in `Additions`. Its `Debug` form shows no password.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub host: String,
    pub state_path: PathBuf,
    /// How long work in progress gets after SIGTERM. `None` means no limit.
    pub graceful_shutdown_timeout: Option<Duration>,
    pub logging: logging::Settings,
    pub rpc: rpc::Settings,
    pub southbound: ovsdb::SouthboundSettings,
    pub switch: ovsdb::SwitchSettings,
    pub ports: PortOptions,
    pub ipsec: IpsecOptions,
    /// The time between full fetches from Neutron. `None` turns them off.
    pub resync_interval: Option<Duration>,
    pub restore_from_disk: bool,
    pub restore_max_age: Duration,
    pub metrics_listen: Option<SocketAddr>,
    /// These name likely mistakes in the files, and are logged once logging has started.
    pub warnings: Vec<String>,
}

impl Config {
    /// Reads the files anew on each call. It blocks, and needs no server or privilege.
    pub fn load(arguments: &Arguments) -> Result<Self, Error> {
        Self::load_in(arguments, &Environment::of_this_process())
    }

    pub fn load_in(arguments: &Arguments, environment: &Environment) -> Result<Self, Error> {
        let sources = Sources::read(arguments, environment)?;
        Self::build(&sources, &mut Values::resolve(&sources, environment)?, environment)
    }

    pub(crate) fn load_with_additions(arguments: &Arguments) -> Result<(Self, Additions), Error> {
        let environment = Environment::of_this_process();
        let sources = Sources::read(arguments, &environment)?;
        let mut values = Values::resolve(&sources, &environment)?;
        Ok((Self::build(&sources, &mut values, &environment)?, Additions::read(&values)?))
    }

    pub(super) fn build(
        sources: &Sources,
        values: &mut Values,
        environment: &Environment,
    ) -> Result<Self, Error> {
        let url = values.apply_transport_url()?;
        let further_sources = values.get("DEFAULT", "config_source");
        if !further_sources.list().is_empty() {
            return Err(
                further_sources.refuse("further sources are not supported; put their values in a file")
            );
        }
        let mut warnings = warnings::collect(&sources.files, values);
        warnings.extend(rabbit::name_check_off(values));
        let additions = Additions::read(values)?;
        let is_ovn = additions.profile == Profile::Ovn;
        if !is_ovn {
            warnings.extend(device_driver::idle_options(values).chain(additions.loaded_extension));
        }
        Ok(Self {
            host: values.get("DEFAULT", "host").text().into(),
            state_path: values.get("DEFAULT", "state_path").required_path()?,
            graceful_shutdown_timeout: values
                .get("DEFAULT", "graceful_shutdown_timeout")
                .optional_seconds()?,
            logging: logs::settings(values, &environment.program)?,
            rpc: rabbit::settings(values, url)?,
            southbound: databases::southbound(values)?,
            switch: databases::switch(values)?,
            ports: if is_ovn { ports::options(values)? } else { PortOptions::default() },
            ipsec: ipsec::options(values, additions.driver, &mut warnings)?,
            resync_interval: values.get("vpnagent", "resync_interval").optional_seconds()?,
            restore_from_disk: is_ovn && values.get("vpnagent", "restore_from_disk").is_on(),
            restore_max_age: values.get("vpnagent", "restore_max_age").seconds()?,
            metrics_listen: metrics_listen(values)?,
            warnings,
        })
    }
}

fn metrics_listen(values: &Values) -> Result<Option<SocketAddr>, Error> {
    let setting = values.get("vpnagent", "metrics_listen");
    let refuse = |_| setting.unexpected("an IP address and a port, such as 127.0.0.1:9469 or [::]:9469");
    (!setting.text().is_empty()).then(|| setting.text().parse().map_err(refuse)).transpose()
}
