//! The control socket: one line of JSON in, one JSON answer out. Only the agent's user and root may ask.

use std::{
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, net},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use nix::unistd::Uid;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::mpsc::Receiver,
    time::{sleep, timeout},
};

use super::{
    main_loop::MainLoop,
    protocol::{Answer, Reply, Request, SOCKET},
};
use crate::{allocator, model::Message, storage};

const MAX_QUESTION: u64 = 1024;
pub(super) const DEADLINE: Duration = Duration::from_secs(10);
/// This pause follows a failed `accept`, which would otherwise fail again at once.
pub(super) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Makes the socket, and blocks. The caller must hold the agent's lock.
pub(crate) fn bind(directory: &Path) -> Result<net::UnixListener> {
    storage::remove(&directory.join(SOCKET))?;
    let bind = || {
        let (_directory, path) = storage::socket_path(directory, SOCKET)?;
        let listener = net::UnixListener::bind(&path)?;
        listener.set_nonblocking(true)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener)
    };
    bind().with_context(|| format!("cannot listen on {}", directory.join(SOCKET).display()))
}

pub(crate) fn is_bound(directory: &Path) -> bool {
    directory.join(SOCKET).exists()
}

/// Serves for ever.
pub(crate) async fn accept(listener: UnixListener, main_loop: MainLoop) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                tokio::spawn(serve(stream, main_loop.clone()).map(|_| allocator::return_free_pages()));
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
    timeout(DEADLINE, BufReader::new((&mut stream).take(MAX_QUESTION)).read_line(&mut line)).await??;
    let answer = match serde_json::from_str(&line) {
        Ok(Request::Follow(id)) => {
            let messages = main_loop.logs.lock().follow(id);
            return pass_on(messages, stream).await;
        }
        Ok(request) => {
            timeout(DEADLINE, main_loop.answer(request)).await?.context("the agent is stopping")?
        }
        Err(_) => Reply::Other(Answer::Refused(
            "the running agent does not know this request; is it another version?".into(),
        )),
    };
    Ok(timeout(DEADLINE, stream.write_all(&serde_json::to_vec(&answer)?)).await??)
}

async fn pass_on(mut messages: Receiver<Message>, mut stream: UnixStream) -> Result<()> {
    loop {
        let message = tokio::select! {
            message = messages.recv() => message.context("the connection has left")?,
            _has_hung_up = stream.read_u8() => return Ok(()),
        };
        stream.write_all(format!("{}\n", serde_json::to_string(&message)?).as_bytes()).await?;
    }
}
