//! The subcommands that ask the running agent.

use std::{
    env,
    io::{self, IsTerminal, Write},
    path::Path,
};

use anyhow::{Result, anyhow, bail, ensure};

use super::{
    answers::{overview, refusal},
    grammar::Request,
    restart::restart_daemons,
};
use crate::{
    config::SocketDirectory,
    logging::escape,
    model::ConnectionId,
    observe::{self, Answer, Question},
};

/// Returns what to print.
///
/// A fault in the configuration is always named, because the part that was skipped may have pointed
/// to another agent's socket.
pub async fn ask(directory: &SocketDirectory, request: Request) -> Result<String> {
    let answer = ask_at(&directory.path, request).await;
    let Some(fault) = &directory.fault else { return answer };
    let caveat = format!(
        "the configuration has a fault, so {} is a guess at the agent's folder: {fault}",
        directory.path.display()
    );
    let text = answer.map_err(|error| anyhow!("{error:#}; {caveat}"))?;
    // A closed stderr must not fail a probe.
    let _ = writeln!(io::stderr(), "{}: warning: {caveat}", env!("CARGO_PKG_NAME"));
    Ok(text)
}

async fn ask_at(directory: &Path, request: Request) -> Result<String> {
    let question = match &request {
        Request::Status { id, json, .. } => return status(directory, id.as_deref(), *json).await,
        Request::RestartDaemons(restart) => return restart_daemons(directory, restart).await,
        Request::Health { .. } => Question::Health,
        Request::Logs(target) => Question::Logs(find(directory, &target.connection).await?),
        Request::Reset(target) => Question::Reset(find(directory, &target.connection).await?),
        Request::PeerConfig { swanctl, target } => {
            Question::PeerConfig { id: find(directory, &target.connection).await?, swanctl_only: *swanctl }
        }
    };
    match (observe::ask(directory, question).await?, request) {
        (Answer::Health { .. }, Request::Health { liveness: true, .. }) => Ok("alive\n".into()),
        (Answer::Health { problem: None }, _) => Ok("ready\n".into()),
        (Answer::Health { problem: Some(problem) }, _) => bail!("not ready: {}", escape(&problem)),
        (Answer::Text(text), _) => Ok(text),
        (other, _) => Err(refusal(other)),
    }
}

async fn status(directory: &Path, start: Option<&str>, json: bool) -> Result<String> {
    let mut overview = overview(directory).await?;
    if let Some(start) = start {
        let snapshot = &mut overview.snapshot;
        for router in snapshot.routers.iter_mut().filter(|router| !router.id.to_string().starts_with(start)) {
            router.connections.retain(|connection| connection.id.to_string().starts_with(start));
        }
        snapshot.routers.retain(|router| !router.connections.is_empty());
        snapshot.unlisted_routers.retain(|id| id.to_string().starts_with(start));
        let is_found = !snapshot.routers.is_empty() || !snapshot.unlisted_routers.is_empty();
        ensure!(is_found, "no router or connection {start:?} is on this chassis");
    }
    if json {
        return Ok(overview.json()?);
    }
    let coloured = io::stdout().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    Ok(observe::show_overview(&overview, jiff::Timestamp::now(), coloured))
}

async fn find(directory: &Path, start: &str) -> Result<ConnectionId> {
    if let Ok(id) = start.parse() {
        return Ok(id);
    }
    let snapshot = overview(directory).await?.snapshot;
    let all = snapshot.routers.iter().flat_map(|router| &router.connections).map(|connection| connection.id);
    match all.filter(|id| !start.is_empty() && id.to_string().starts_with(start)).collect::<Vec<_>>()[..] {
        [id] => Ok(id),
        [] => bail!("no connection {start:?} is on this chassis"),
        _ => bail!("several connections start with {start:?}"),
    }
}
