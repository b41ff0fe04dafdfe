//! The command line. Without a subcommand the agent runs.

mod ask;
mod bundle;
mod capture;
mod chassis;
mod diagnose;
mod grammar;
mod hold;
mod matching;
mod moves;
mod output;
mod past;
mod restart;
mod status;
mod values;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};

use crate::{
    allocator,
    api::Api,
    config::{self, Additions, Arguments, Config},
    logging, preflight,
    restore::Store,
    router, runtime,
};
use grammar::{Cli, Command};

/// Exits with 2 on a bad command line, and with 1 on any other failure.
pub fn main() -> ExitCode {
    let Cli { arguments, command } = Cli::parse();
    let result = match command {
        None => run(&arguments),
        Some(command) => subcommand(arguments, command).map(|text| {
            // A closed pipe, as from `head`, is no failure.
            output::print(&text);
        }),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{}: {error:#}", env!("CARGO_PKG_NAME"));
            ExitCode::FAILURE
        }
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A DNS lookup cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn run(arguments: &Arguments) -> Result<()> {
    allocator::use_one_arena();
    let (config, additions) = Config::load_with_additions(arguments)?;
    let log = logging::init(&config.logging)?;
    for warning in &config.warnings {
        tracing::warn!("{warning}");
    }
    block_on(runtime::serve(arguments, &config, &additions, &log))
        .inspect_err(|error| tracing::error!("{error:#}"))
}

/// Returns what to print.
fn subcommand(before: Arguments, command: Command) -> Result<String> {
    let mut text = Vec::new();
    match command {
        Command::Ask(request) => {
            return block_on(ask::ask(&before.followed_by(request.arguments().clone()), request));
        }
        Command::CheckConfig { json, show_secrets, host, arguments } => {
            let arguments = before.followed_by(arguments);
            let report = config::check(&arguments, json, show_secrets)?;
            if json {
                return Ok(report);
            }
            let (config, additions) = Config::load_with_additions(&arguments)?;
            block_on(check_credentials(&additions)).context("cannot use Neutron's API")?;
            return if host { block_on(check_host(&config, &additions, report)) } else { Ok(report) };
        }
        Command::Relocate(request) => {
            return block_on(moves::relocate(
                &before.followed_by(request.options().arguments.clone()),
                &request,
            ));
        }
        Command::Undrain { arguments } => return block_on(moves::undrain(&before.followed_by(arguments))),
        Command::Release { arguments } => {
            return block_on(release(&before.followed_by(arguments)));
        }
        Command::HoldNatPorts => block_on(hold::hold_nat_ports())?,
        Command::Manual { folder } => clap_mangen::generate_to(Cli::command(), &folder)
            .with_context(|| format!("cannot write to {}", folder.display()))?,
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut text)
        }
    }
    Ok(String::from_utf8(text)?)
}

/// Prints the findings also if some are failures.
async fn check_host(config: &Config, additions: &Additions, report: String) -> Result<String> {
    let (findings, failures) = preflight::check(config, additions).await;
    output::print(&(report + &findings));
    anyhow::ensure!(failures == 0, "checks of this host that have failed: {failures}");
    Ok(String::new())
}

/// Logs in, if `[neutron]` says how.
async fn check_credentials(additions: &Additions) -> Result<()> {
    match additions.usable_credentials().map_err(|fault| anyhow::anyhow!("{fault}"))? {
        Some(credentials) => Api::new(credentials.clone()).check().await,
        None => Ok(()),
    }
}

/// Stops every router's daemon. It goes on past a router that fails, and names all such routers at the end.
async fn release(arguments: &Arguments) -> Result<String> {
    let (config, additions) = Config::load_with_additions(arguments)?;
    let base = &config.ipsec.config_base_dir;
    runtime::host::check_capabilities()?;
    let _lock = runtime::host::lock(base).context("stop the agent first")?;
    Store::new(base).clear()?;
    let routers = router::release_all(base, additions.profile).await?;
    let failure =
        |(id, outcome): (_, &Result<()>)| Some(format!("router {id}: {:#}", outcome.as_ref().err()?));
    let failures: Vec<_> = routers.iter().filter_map(failure).collect();
    anyhow::ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(format!("Routers released: {}. Their tunnels are down until an agent starts.\n", routers.len()))
}
