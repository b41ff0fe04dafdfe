//! The agent's own files in `config_base_dir`: its lock and its control socket. Both come back if they are deleted.

use std::{
    fs::File,
    os::unix::{fs::MetadataExt, net},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::{net::UnixListener, task::spawn_blocking};

use super::{LOGGER, host::lock};
use crate::{
    observe::{self, MainLoop},
    retry::next_beat,
};

pub struct StateFolder {
    path: PathBuf,
    lock: Mutex<File>,
}

impl StateFolder {
    pub fn lock(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), lock: Mutex::new(lock(path)?) })
    }

    /// Binds the control socket, and returns a future that serves for ever.
    pub fn serve(self: Arc<Self>, main_loop: MainLoop) -> Result<impl Future<Output = ()> + use<>> {
        let mut listener = UnixListener::from_std(observe::bind(&self.path)?)?;
        Ok(async move {
            loop {
                listener = tokio::select! {
                    () = observe::accept(listener, main_loop.clone()) => return,
                    listener = self.next_listener() => listener,
                };
            }
        })
    }

    async fn next_listener(self: &Arc<Self>) -> UnixListener {
        let mut last_error = String::new();
        loop {
            next_beat().await;
            let folder = self.clone();
            let repair = async {
                let listener = spawn_blocking(move || folder.repair()).await??;
                anyhow::Ok(listener.map(UnixListener::from_std).transpose()?)
            };
            match repair.await.map_err(|error| format!("{error:#}")) {
                Ok(Some(listener)) => {
                    tracing::warn!(target: LOGGER, "the control socket was deleted, and has been made again");
                    return listener;
                }
                Err(error) if error != last_error => {
                    tracing::warn!(target: LOGGER, "{error}");
                    last_error = error;
                }
                Ok(None) | Err(_) => {}
            }
        }
    }

    /// Returns a new socket if the old one has gone. It blocks.
    fn repair(&self) -> Result<Option<net::UnixListener>> {
        let mut held = self.lock.lock();
        if held.metadata()?.nlink() == 0 {
            *held = lock(&self.path)?;
        }
        (!observe::is_bound(&self.path)).then(|| observe::bind(&self.path)).transpose()
    }
}
