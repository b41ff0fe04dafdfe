//! The part of a pass that replaces a daemon: whether it must go, and what becomes of its SAs.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{Supervisor, inheritance, loggers::log};
use crate::{
    drivers::{
        backend::{Backend, Silent},
        context::{Home, RouterContext},
        selection::Selection,
        state::State,
    },
    model::{Job, RouterId},
    namespace::{self, Retirement},
};

/// A daemon is hung if it stays silent this much longer without wanting the CPU.
const HUNG_AFTER: Duration = Duration::from_secs(15);
/// One that is busy all this time without answering is in a loop.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);
const PAUSE: Duration = Duration::from_millis(500);

impl<B: Backend> Supervisor<B> {
    /// Has the next full pass replace the router's daemon. Returns false if there is none.
    pub fn restart(&self, router: RouterId) -> bool {
        self.with_daemon(router, |daemon| daemon.must_restart = true).is_some()
    }

    /// Returns `None` if the daemon is dead, hung or to be restarted. A pass that could replace it waits for a
    /// slow one.
    pub(super) async fn list_patiently(
        &self,
        context: &RouterContext<'_>,
        home: &Home,
    ) -> Result<Option<State>> {
        let must_restart = self.with_daemon(context.job.id, |daemon| daemon.must_restart) == Some(true);
        if context.is_new || (context.may_start && must_restart) {
            return Ok(None);
        }
        let (began, mut last_busy) = (Instant::now(), None);
        loop {
            match self.backend.list(home).await {
                Err(error) if error.is::<Silent>() => {}
                answer => return answer,
            }
            if !context.may_start {
                return Ok(None);
            }
            if last_busy.is_none() || namespace::is_daemon_busy(&home.namespace, &home.directory).await? {
                last_busy = Some(Instant::now());
            }
            if last_busy.is_some_and(|at| at.elapsed() >= HUNG_AFTER) || began.elapsed() >= LONGEST_SILENCE {
                log!(
                    warn,
                    B,
                    "driver",
                    "{} is hung: it has not answered for {} s",
                    B::DAEMON,
                    began.elapsed().as_secs()
                );
                return Ok(None);
            }
            sleep(PAUSE).await;
        }
    }

    /// Ends what is left of the daemon without a word to its peers, and keeps its SAs. Returns false, having done
    /// nothing, if no SA could be kept.
    pub(super) async fn inherit_sas(&self, context: &RouterContext<'_>, home: &Home) -> Result<bool> {
        let Some(priority) = self.backend.inherited_priority() else { return Ok(false) };
        if context.is_new || !home.namespace.has_live_sas().await? {
            return Ok(false);
        }
        namespace::kill_daemons(&home.namespace, &home.directory).await?;
        home.namespace.inherit_sas(priority).await?;
        log!(info, B, "driver", "the kernel's SAs carry on without their daemon");
        // What is no longer wanted must end even if the next daemon does not start.
        self.settle_inherited(home, context.job, &State::default()).await?;
        Ok(true)
    }

    /// Call it before the next daemon negotiates. A kernel that cannot do this costs a packet or two.
    pub(super) async fn hold_early_packets(&self, home: &Home) {
        match home.namespace.hold_early_packets().await {
            Ok(serve) => {
                let task = AbortOnDropHandle::new(tokio::spawn(serve));
                self.with_daemon(home.namespace.router(), |daemon| daemon.early_packets = Some(task));
            }
            Err(error) => log!(warn, B, "driver", "a new SA may lose its first packets: {error:#}"),
        }
    }

    pub(super) async fn settle_inherited(&self, home: &Home, job: &Job, state: &State) -> Result<()> {
        if self.with_daemon(job.id, |daemon| daemon.may_have_inherited) == Some(false) {
            return Ok(());
        }
        let listed = home.namespace.inherited_sas().await?;
        let digests =
            if listed.is_empty() { Default::default() } else { home.namespace.settings_digests().await? };
        let memory = self.memory(job.id);
        let retirement = memory.lock().inheritance.settle(listed, &digests, job, state, Instant::now());
        if retirement != Retirement::default() {
            home.namespace.retire_sas(retirement).await?;
        }
        self.with_daemon(job.id, |daemon| daemon.may_have_inherited = !memory.lock().inheritance.is_empty());
        Ok(())
    }

    /// Leaves a digest of each connection's settings in the kernel, for whoever inherits the SAs. Call it after the
    /// SAs of other settings have ended, inherited ones included.
    pub(super) async fn note_settings(&self, home: &Home, job: &Job, selection: &Selection) {
        let digests = inheritance::digests(job, selection);
        if self.with_daemon(job.id, |daemon| daemon.noted == digests) == Some(true) {
            return;
        }
        match home.namespace.set_settings_digests(digests.clone()).await {
            Ok(()) => drop(self.with_daemon(job.id, |daemon| daemon.noted = digests)),
            Err(error) => log!(warn, B, "driver", "{error:#}"),
        }
    }
}
