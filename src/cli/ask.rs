//! The subcommands that ask the running agent, or read what it has recorded.

use anyhow::{Result, anyhow, bail};

use super::{
    bundle::support_bundle,
    capture::capture,
    chassis::Chassis,
    diagnose,
    grammar::{PeerConfigOptions, Request},
    output::remark,
    past,
    restart::restart_daemons,
    status::status,
};
use crate::{
    config::{Arguments, SocketDirectory},
    logging::escape,
    observe::{self, Answer, Question, peer_config, refusal},
};

/// Returns what to print.
///
/// A fault in the configuration is always named, because the part that was skipped may have pointed
/// to another agent's socket.
pub async fn ask(arguments: &Arguments, request: Request) -> Result<String> {
    let directory = SocketDirectory::find(arguments)?;
    let answer = answer(&Chassis { folder: &directory.path, arguments }, request).await;
    let Some(fault) = &directory.fault else { return answer };
    let caveat = format!(
        "the configuration has a fault, so {} is a guess at the agent's folder: {fault}",
        directory.path.display()
    );
    let text = answer.map_err(|error| anyhow!("{error:#}; {caveat}"))?;
    remark(&format!("{}: warning: {caveat}", env!("CARGO_PKG_NAME")));
    Ok(text)
}

async fn answer(chassis: &Chassis<'_>, request: Request) -> Result<String> {
    match &request {
        Request::Status(options) => status(chassis, options).await,
        Request::Health { liveness, .. } => health(chassis, *liveness).await,
        Request::History(options) => past::history(chassis, options).await,
        Request::Logs { follow, target } => past::logs(chassis, &target.connection, *follow).await,
        Request::Diagnose { json, target } => diagnose::run(chassis, &target.connection, *json).await,
        Request::Reset(target) => {
            let id = chassis.find_id(&target.connection).await?;
            text(chassis, Question::Reset(id)).await
        }
        Request::PeerConfig(options) => show_peer_config(chassis, options).await,
        Request::Capture(options) => capture(chassis, options).await,
        Request::SupportBundle { connection, output, .. } => {
            support_bundle(chassis, connection.as_deref(), output).await
        }
        Request::RestartDaemons(restart) => restart_daemons(chassis, restart).await,
    }
}

async fn text(chassis: &Chassis<'_>, question: Question) -> Result<String> {
    match observe::ask(chassis.folder, question).await? {
        Answer::Text(text) => Ok(text),
        other => Err(refusal(other)),
    }
}

async fn health(chassis: &Chassis<'_>, liveness: bool) -> Result<String> {
    match observe::ask(chassis.folder, Question::Health).await? {
        Answer::Health { .. } if liveness => Ok("alive\n".into()),
        Answer::Health { problem: None } => Ok("ready\n".into()),
        Answer::Health { problem: Some(problem) } => bail!("not ready: {}", escape(&problem)),
        other => Err(refusal(other)),
    }
}

async fn show_peer_config(chassis: &Chassis<'_>, options: &PeerConfigOptions) -> Result<String> {
    let id = chassis.find_id(&options.target.connection).await?;
    let settings = observe::ask_peer_settings(chassis.folder, id);
    match (options.format, &options.template) {
        (Some(format), _) => peer_config::render(&settings.await?, format),
        (_, Some(template)) => peer_config::render_file(&settings.await?, template),
        (None, None) => text(chassis, Question::PeerConfig { id, swanctl_only: options.swanctl }).await,
    }
}
