//! Reads the configuration again on SIGHUP. That happens on another thread, since a file may be on a mount that
//! has hung, and one reload at a time, so that such threads cannot pile up.

use std::{future::pending, sync::Arc};

use tokio::task::{JoinHandle, spawn_blocking};
use tracing::{error, info, warn};

use super::LOGGER;
use crate::{
    config::{Additions, Arguments, Config},
    logging,
};

pub struct Reloader {
    reload: Arc<dyn Fn() + Send + Sync>,
    running: Option<JoinHandle<()>>,
    /// The files may have changed since the running reload read them.
    is_requested_again: bool,
}

impl Reloader {
    pub fn new(arguments: &Arguments, config: &Config, additions: &Additions, log: &logging::Handle) -> Self {
        let process = Process {
            arguments: arguments.clone(),
            config: config.clone(),
            additions: additions.clone(),
            log: log.control(),
        };
        Self::with_work(move || process.reload())
    }

    fn with_work(reload: impl Fn() + Send + Sync + 'static) -> Self {
        Self { reload: Arc::new(reload), running: None, is_requested_again: false }
    }

    pub fn request(&mut self) {
        if self.running.is_some() {
            info!(target: LOGGER, "the last reload is still reading the files; another will follow it");
            self.is_requested_again = true;
        } else {
            self.is_requested_again = false;
            let reload = Arc::clone(&self.reload);
            self.running = Some(spawn_blocking(move || reload()));
        }
    }

    /// Waits for the end of the next reload. Nothing is lost if the wait is cancelled.
    pub async fn finished(&mut self) {
        let Some(running) = &mut self.running else { return pending().await };
        if let Err(cause) = running.await {
            error!(target: LOGGER, "the reload was cut short: {cause}");
        }
        self.running = None;
        if self.is_requested_again {
            self.request();
        }
    }
}

/// What the process was started with.
struct Process {
    arguments: Arguments,
    config: Config,
    additions: Additions,
    log: Arc<logging::Control>,
}

impl Process {
    /// Only the log's settings change while running. Certificates and templates are read at each use anyway.
    fn reload(&self) {
        let (new, additions) = match Config::load_with_additions(&self.arguments) {
            Ok(loaded) => loaded,
            Err(cause) => {
                error!(target: LOGGER, "keeping the present configuration: {cause}");
                return;
            }
        };
        if let Err(cause) = self.log.reload(&new.logging) {
            error!(target: LOGGER, "keeping the present log: {cause}");
        }
        for warning in &new.warnings {
            warn!(target: LOGGER, "{warning}");
        }
        let with_old_log =
            Config { logging: self.config.logging.clone(), warnings: self.config.warnings.clone(), ..new };
        if with_old_log != self.config || additions != self.additions {
            warn!(target: LOGGER, "options other than those of the log take effect at the next restart");
        }
        info!(target: LOGGER, "reloaded the configuration; resynchronising");
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::FutureExt;
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test]
    async fn requests_during_a_stalled_reload_cost_one_more_after_it() {
        let (let_one_finish, permits) = mpsc::channel();
        let permits = Mutex::new(permits);
        let mut reloader = Reloader::with_work(move || permits.lock().recv().unwrap());
        for _ in 0..5 {
            reloader.request();
        }
        for _ in 0..2 {
            assert!(reloader.running.is_some() && reloader.finished().now_or_never().is_none());
            let_one_finish.send(()).unwrap();
            reloader.finished().await;
        }
        assert!(reloader.running.is_none());
    }
}
