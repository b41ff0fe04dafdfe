//! The control socket: one line of JSON in, one JSON answer out. Only the agent's user and root may ask.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::unistd::Uid;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::{mpsc::UnboundedSender, oneshot},
    time::{sleep, timeout},
};

use crate::{
    model::{ConnectionId, snapshot::Snapshot},
    storage,
};

const NAME: &str = "agent.sock";
const MAX_QUESTION: u64 = 1024;
const DEADLINE: Duration = Duration::from_secs(10);
/// This pause follows a failed `accept`, which would otherwise fail again at once.
pub(super) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Question {
    Status,
    Health,
    Logs(ConnectionId),
    Reset(ConnectionId),
    PeerConfig { id: ConnectionId, swanctl_only: bool },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Status(Box<Snapshot>),
    Health { problem: Option<String> },
    Text(String),
    Refused(String),
}

pub struct Asked {
    pub question: Question,
    pub reply: oneshot::Sender<Answer>,
}

/// Puts a question to the main loop.
pub(super) async fn ask_main_loop(main_loop: &UnboundedSender<Asked>, question: Question) -> Option<Answer> {
    let (reply, answer) = oneshot::channel();
    main_loop.send(Asked { question, reply }).ok()?;
    answer.await.ok()
}

/// Binds the socket, and returns a future that serves for ever. The caller must hold the agent's lock.
pub fn listen(
    directory: &Path,
    main_loop: UnboundedSender<Asked>,
) -> Result<impl Future<Output = ()> + use<>> {
    storage::remove(&directory.join(NAME))?;
    let bind = || {
        let (_directory, path) = storage::socket_path(directory, NAME)?;
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener)
    };
    let listener = bind().with_context(|| format!("cannot listen on {}", directory.join(NAME).display()))?;
    Ok(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    tokio::spawn(timeout(DEADLINE, serve(stream, main_loop.clone())));
                }
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    })
}

async fn serve(mut stream: UnixStream, main_loop: UnboundedSender<Asked>) -> Result<()> {
    // The mode alone would leave a moment between bind and chmod.
    let caller = Uid::from_raw(stream.peer_cred()?.uid());
    ensure!(caller.is_root() || caller == Uid::effective());
    let mut line = String::new();
    BufReader::new((&mut stream).take(MAX_QUESTION)).read_line(&mut line).await?;
    let answer = match serde_json::from_str(&line) {
        Ok(question) => ask_main_loop(&main_loop, question).await.context("the agent is stopping")?,
        Err(_) => {
            Answer::Refused("the running agent does not know this request; is it another version?".into())
        }
    };
    Ok(stream.write_all(&serde_json::to_vec(&answer)?).await?)
}

pub async fn ask(directory: &Path, question: Question) -> Result<Answer> {
    let connect = async {
        let (_directory, path) = storage::socket_path(directory, NAME)?;
        UnixStream::connect(path).await
    };
    let mut stream = connect.await.with_context(|| {
        format!(
            "cannot reach the agent at {} (is it running, with these files, and are you its user or root?)",
            directory.join(NAME).display()
        )
    })?;
    let exchange = async {
        stream.write_all(format!("{}\n", serde_json::to_string(&question)?).as_bytes()).await?;
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).await?;
        serde_json::from_slice(&answer).context("the agent's answer is incomplete")
    };
    timeout(DEADLINE, exchange).await.ok().context("the agent does not answer")?
}
