//! Asks the running agent through its control socket.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::timeout,
};

use super::{
    Overview, PeerSettings,
    protocol::{Answer, Errand, Question, Reply, Request, SOCKET},
    socket::DEADLINE,
};
use crate::{
    logging::escape,
    model::{ConnectionId, Message, RouterId},
    storage,
};

pub async fn ask(directory: &Path, question: Question) -> Result<Answer> {
    exchange(directory, Request::Other(question)).await
}

pub(crate) async fn ask_restart(directory: &Path, router: RouterId) -> Result<Answer> {
    exchange(directory, Request::RestartDaemon(router)).await
}

pub(crate) async fn send_errand(directory: &Path, errand: Errand) -> Result<Answer> {
    exchange(directory, Request::Errand(errand)).await
}

pub(crate) async fn ask_overview(directory: &Path) -> Result<Overview> {
    match exchange(directory, Request::Other(Question::Status)).await? {
        Reply::Status(overview) => Ok(*overview),
        other => Err(unexpected(other)),
    }
}

pub(crate) async fn ask_peer_settings(directory: &Path, id: ConnectionId) -> Result<PeerSettings> {
    match exchange(directory, Request::PeerSettings(id)).await? {
        Reply::PeerSettings(settings) => Ok(*settings),
        other => Err(unexpected(other)),
    }
}

pub(crate) async fn ask_messages(directory: &Path, id: ConnectionId) -> Result<Vec<Message>> {
    match exchange(directory, Request::Messages(id)).await? {
        Reply::Messages(messages) => Ok(messages),
        other => Err(unexpected(other)),
    }
}

/// Hands over the recent messages and then each new one, until `take` returns false.
pub(crate) async fn follow(
    directory: &Path,
    id: ConnectionId,
    mut take: impl FnMut(Message) -> bool,
) -> Result<()> {
    let mut lines = BufReader::new(send(directory, Request::Follow(id)).await?).lines();
    while let Some(line) = lines.next_line().await? {
        let Ok(message) = serde_json::from_str(&line) else {
            return Err(unexpected(serde_json::from_str(&line)?));
        };
        if !take(message) {
            return Ok(());
        }
    }
    bail!("the agent has stopped, the connection has left this chassis, or the output was read too slowly")
}

/// Turns an answer that is not the one asked for into an error.
pub(crate) fn refusal(answer: Answer) -> anyhow::Error {
    unexpected(Reply::Other(answer))
}

fn unexpected(reply: Reply) -> anyhow::Error {
    match reply {
        Reply::Other(Answer::Refused(why)) => anyhow!(escape(&why)),
        _ => anyhow!("the agent answered another question"),
    }
}

async fn send(directory: &Path, request: Request) -> Result<UnixStream> {
    let connect = async {
        let (_directory, path) = storage::socket_path(directory, SOCKET)?;
        UnixStream::connect(path).await
    };
    let mut stream = connect.await.with_context(|| {
        format!(
            "cannot reach the agent at {} (is it running, with these files, and are you its user or root?)",
            directory.join(SOCKET).display()
        )
    })?;
    stream.write_all(format!("{}\n", serde_json::to_string(&request)?).as_bytes()).await?;
    Ok(stream)
}

async fn exchange<T: DeserializeOwned>(directory: &Path, request: Request) -> Result<T> {
    let exchange = async {
        let mut answer = Vec::new();
        send(directory, request).await?.read_to_end(&mut answer).await?;
        serde_json::from_slice(&answer).context("the agent's answer is incomplete")
    };
    timeout(DEADLINE, exchange).await.ok().context("the agent does not answer")?
}
