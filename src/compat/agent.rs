//! The released entry points of `agent` and `runtime`.

use anyhow::Result;

use crate::{
    config::{Additions, Arguments, Config},
    logging, runtime,
};

/// Runs the agent until it is told to stop. Options that `Config` lacks have their defaults.
pub async fn run(arguments: &Arguments, config: &Config, log: &logging::Handle) -> Result<()> {
    runtime::serve(arguments, config, &Additions::default(), log).await
}
