//! Finds the folder of the running agent's socket, even in files that the agent would now refuse.
//!
//! The agent goes on with the configuration that it started with. A mistake made since then must
//! not fail a liveness probe, which would have a working agent restarted.

use std::path::PathBuf;

use anyhow::anyhow;

use super::{
    agent::Config, arguments::Arguments, environment::Environment, error::Error, sources::Sources,
    values::Setting,
};

pub(crate) struct SocketDirectory {
    pub path: PathBuf,
    /// The first fault in the configuration. If there is one, `path` comes from what could still be read.
    pub fault: Option<Error>,
}

impl SocketDirectory {
    /// Fails only if `[ipsec] config_base_dir` itself, or an option that it refers to, is unusable.
    pub fn find(arguments: &Arguments) -> anyhow::Result<Self> {
        let environment = Environment::of_this_process();
        let fault = match Config::load_in(arguments, &environment) {
            Ok(config) => return Ok(Self { path: config.ipsec.config_base_dir, fault: None }),
            Err(fault) => fault,
        };
        match salvage(arguments, &environment) {
            Ok(path) => Ok(Self { path, fault: Some(fault) }),
            Err(error) if error.to_string() == fault.to_string() => {
                Err(anyhow!("cannot tell where the agent's socket is: {error}"))
            }
            // A file that was skipped may have held the option that is now missing.
            Err(error) => Err(anyhow!("cannot tell where the agent's socket is: {error}; also {fault}")),
        }
    }
}

fn salvage(arguments: &Arguments, environment: &Environment) -> Result<PathBuf, Error> {
    let sources = Sources::salvage(arguments, environment)?;
    Setting::resolve_alone(&sources, environment, "ipsec", "config_base_dir")?.required_path()
}
