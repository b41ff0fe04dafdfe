//! The control socket: one line of JSON in, one JSON answer out. Only the agent's user and root may ask.

use std::{
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, net},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::unistd::Uid;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::{mpsc::UnboundedSender, oneshot},
    time::{sleep, timeout},
};

use super::Overview;
use crate::{
    model::{ConnectionId, Details, PeerRequest, RouterId, snapshot::Snapshot},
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

/// What a command needs of the running agent, and the core has no part in.
#[derive(Serialize, Deserialize)]
pub(crate) enum Errand {
    AskAgent { host: String, request: PeerRequest },
    ReadDrainedMark,
}

pub(crate) type ErrandRequest = (Errand, oneshot::Sender<Answer>);

/// `Question` as it crosses the socket, where there are more.
#[derive(Serialize, Deserialize)]
enum Request {
    RestartDaemon(RouterId),
    Errand(Errand),
    #[serde(untagged)]
    Other(Question),
}

/// `Answer` as it crosses the socket, where a status has more than a snapshot.
#[derive(Serialize, Deserialize)]
enum Reply {
    Status(Box<Overview>),
    #[serde(untagged)]
    Other(Answer),
}

/// The way to put questions to the main loop.
#[derive(Clone)]
pub(crate) struct MainLoop {
    questions: UnboundedSender<Asked>,
    /// The main loop sets these whenever it answers with a snapshot.
    pub details: Arc<Mutex<Details>>,
    /// This has a router's daemon replaced, and returns false if there is none.
    restart: Arc<dyn Fn(RouterId) -> bool + Send + Sync>,
    pub errands: Option<UnboundedSender<ErrandRequest>>,
}

impl MainLoop {
    pub fn new(questions: UnboundedSender<Asked>) -> Self {
        Self { questions, details: Arc::default(), restart: Arc::new(|_| false), errands: None }
    }

    pub fn restarting_with(self, restart: impl Fn(RouterId) -> bool + Send + Sync + 'static) -> Self {
        Self { restart: Arc::new(restart), ..self }
    }

    fn restart(&self, router: RouterId) -> Answer {
        if !(self.restart)(router) {
            return Answer::Refused(format!("router {router} has no IPsec daemon on this chassis"));
        }
        tracing::info!(%router, "replacing the IPsec daemon at the operator's request");
        Answer::Text(format!("The daemon of router {router} is being replaced.\n"))
    }

    async fn run_errand(&self, errand: Errand) -> Option<Answer> {
        let (reply, answer) = oneshot::channel();
        self.errands.as_ref()?.send((errand, reply)).ok()?;
        answer.await.ok()
    }

    async fn ask(&self, question: Question) -> Option<Reply> {
        let (reply, answer) = oneshot::channel();
        self.questions.send(Asked { question, reply }).ok()?;
        Some(match answer.await.ok()? {
            Answer::Status(snapshot) => Reply::Status(Box::new(Overview {
                snapshot: *snapshot,
                details: self.details.lock().clone(),
            })),
            other => Reply::Other(other),
        })
    }

    pub(super) async fn overview(&self) -> Option<Overview> {
        let Reply::Status(overview) = self.ask(Question::Status).await? else { return None };
        Some(*overview)
    }
}

/// Makes the socket, and blocks. The caller must hold the agent's lock.
pub(crate) fn bind(directory: &Path) -> Result<net::UnixListener> {
    storage::remove(&directory.join(NAME))?;
    let bind = || {
        let (_directory, path) = storage::socket_path(directory, NAME)?;
        let listener = net::UnixListener::bind(&path)?;
        listener.set_nonblocking(true)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener)
    };
    bind().with_context(|| format!("cannot listen on {}", directory.join(NAME).display()))
}

pub(crate) fn is_bound(directory: &Path) -> bool {
    directory.join(NAME).exists()
}

/// Serves for ever.
pub(crate) async fn accept(listener: UnixListener, main_loop: MainLoop) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                tokio::spawn(timeout(DEADLINE, serve(stream, main_loop.clone())));
            }
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn serve(mut stream: UnixStream, main_loop: MainLoop) -> Result<()> {
    // The mode alone would leave a moment between bind and chmod.
    let caller = Uid::from_raw(stream.peer_cred()?.uid());
    ensure!(caller.is_root() || caller == Uid::effective());
    let mut line = String::new();
    BufReader::new((&mut stream).take(MAX_QUESTION)).read_line(&mut line).await?;
    let answer = match serde_json::from_str(&line) {
        Ok(Request::RestartDaemon(router)) => Reply::Other(main_loop.restart(router)),
        Ok(Request::Errand(errand)) => {
            Reply::Other(main_loop.run_errand(errand).await.context("the agent is stopping")?)
        }
        Ok(Request::Other(question)) => main_loop.ask(question).await.context("the agent is stopping")?,
        Err(_) => Reply::Other(Answer::Refused(
            "the running agent does not know this request; is it another version?".into(),
        )),
    };
    Ok(stream.write_all(&serde_json::to_vec(&answer)?).await?)
}

pub async fn ask(directory: &Path, question: Question) -> Result<Answer> {
    exchange(directory, Request::Other(question)).await
}

pub(crate) async fn ask_restart(directory: &Path, router: RouterId) -> Result<Answer> {
    exchange(directory, Request::RestartDaemon(router)).await
}

pub(crate) async fn send_errand(directory: &Path, errand: Errand) -> Result<Answer> {
    exchange(directory, Request::Errand(errand)).await
}

/// Returns the agent's other answer as the error.
pub(crate) async fn ask_overview(directory: &Path) -> Result<Result<Overview, Answer>> {
    Ok(match exchange(directory, Request::Other(Question::Status)).await? {
        Reply::Status(overview) => Ok(*overview),
        Reply::Other(answer) => Err(answer),
    })
}

async fn exchange<T: DeserializeOwned>(directory: &Path, request: Request) -> Result<T> {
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
        stream.write_all(format!("{}\n", serde_json::to_string(&request)?).as_bytes()).await?;
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).await?;
        serde_json::from_slice(&answer).context("the agent's answer is incomplete")
    };
    timeout(DEADLINE, exchange).await.ok().context("the agent does not answer")?
}
