//! Decides what happens to each router's daemon, whichever back end carries it out.
//!
//! A pass lists the SAs, applies the configuration if that may have changed, ends SAs, and starts attempts.
//! This file, `apply`, `identity`, `replacement`, `sas` and `watcher` do the I/O. The other files decide, and do none.

mod apply;
mod choices;
mod counters;
mod duplicates;
mod explanations;
mod failures;
mod identity;
mod inheritance;
mod load_plan;
mod loggers;
mod memory;
mod pairs;
mod record;
mod redundancy;
#[cfg(test)]
#[path = "../../../tests/release/records.rs"]
mod released;
mod replacement;
mod sa_plan;
mod sas;
mod select;
mod stalls;
mod strangers;
mod successors;
mod takeover;
#[cfg(test)]
mod tests;
mod turnover;
mod turns;
mod warnings;
mod watcher;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use self::{choices::Switches, identity::Identity, watcher::Watcher};
use super::{
    backend::Backend,
    context::{Home, Observations, RouterContext},
    selection::Selection,
    state::{Definition, State},
};
use crate::{
    config::{Exceptions, Workarounds},
    model::{ConnectionId, Depth, Details, Job, Notify, Order, RouterId, Standbys},
    namespace::Sandbox,
};

pub struct Supervisor<B> {
    backend: Arc<B>,
    common: Common,
    daemons: Mutex<HashMap<RouterId, Daemon>>,
    /// Some daemon does without the kernel's ESP. All of them read the same settings.
    is_esp_in_user_space: AtomicBool,
}

/// What a supervisor needs, whichever its back end.
pub struct Common {
    pub notify: Notify,
    pub workarounds: Workarounds,
    pub exceptions: Exceptions,
    pub sandbox: Option<Sandbox>,
}

/// A daemon that has been adopted or started.
struct Daemon {
    watcher: Watcher,
    /// The last configuration that was applied whole.
    applied: Option<Arc<Applied>>,
    /// This is false while another is being applied, and after that has failed.
    is_current: bool,
    /// What the core was last told.
    details: Details,
    identity: Option<Identity>,
    /// This is false once the kernel is known to have no SA of an earlier daemon.
    may_have_inherited: bool,
    /// What the kernel was last given to note of the settings.
    noted: BTreeMap<u32, Option<u32>>,
    must_restart: bool,
    early_packets: Option<AbortOnDropHandle<Result<()>>>,
}

impl Daemon {
    fn new(watcher: Watcher) -> Self {
        Self {
            watcher,
            applied: None,
            is_current: false,
            details: Details::default(),
            identity: None,
            may_have_inherited: true,
            noted: BTreeMap::new(),
            must_restart: false,
            early_packets: None,
        }
    }
}

/// What applying the configuration left for later passes.
#[derive(Default)]
struct Applied {
    selection: Arc<Selection>,
    unlisted: Vec<Definition>,
    /// These connections are loaded once they are down.
    deferred: BTreeSet<ConnectionId>,
    /// Why the templates cannot be used.
    fault: Option<String>,
    /// What was assumed. The first daemon is loaded before it can show where ESP is.
    is_esp_in_user_space: bool,
}

impl<B: Backend> Supervisor<B> {
    pub fn new(backend: B, common: Common) -> Self {
        Self {
            backend: Arc::new(backend),
            common,
            daemons: Mutex::default(),
            is_esp_in_user_space: false.into(),
        }
    }

    pub fn backend(&self) -> &B {
        &self.backend
    }

    pub fn forget(&self, router: RouterId) {
        self.daemons.lock().remove(&router);
    }

    pub async fn converge(&self, context: &RouterContext<'_>) -> Result<Option<Observations>> {
        let (job, home) = (context.job, self.home(context));
        let listed = self.list_patiently(context, &home).await?;
        if listed.is_none() {
            // Only a full pass can replace the daemon. Failing brings one, and keeps the watcher until then.
            ensure!(job.depth == Depth::Full || !self.is_watching(job.id), "{} does not answer", B::DAEMON);
            self.forget(job.id);
            if !context.may_start {
                return Ok(None);
            }
        }
        let switches = listed.as_ref().map(|state| self.switches(job, state)).unwrap_or_default();
        let waiting = self.waiting(job, listed.as_ref());
        let still_applied = listed.as_ref().and_then(|state| self.still_applied(job, state));
        let (applied, state) = match (still_applied, listed) {
            (Some(applied), Some(mut state))
                if switches.is_empty() && applied.selection.waiting == waiting =>
            {
                state.definitions.extend_from_slice(&applied.unlisted);
                let state = self.end_sas(&home, job, &applied.selection, &applied.unlisted, state).await?;
                (applied, state)
            }
            (_, listed) => self.apply(context, &home, listed, switches, waiting).await?,
        };
        self.negotiate(&home, job, &applied.selection, &state).await.map(Some)
    }

    /// Goes on with the last good configuration, or with whatever the daemon has, less what is no longer wanted.
    pub async fn salvage(&self, context: &RouterContext<'_>) -> Result<Option<Observations>> {
        let (job, home) = (context.job, self.home(context));
        // Then it was the daemon that failed, and it has had its time to answer.
        if self.with_daemon(job.id, |daemon| daemon.is_current) == Some(true) {
            return Ok(None);
        }
        let Some(state) = self.backend.list(&home).await? else { return Ok(None) };
        self.watch(&home).await?;
        let applied = self.with_daemon(job.id, |daemon| daemon.applied.clone()).flatten().unwrap_or_default();
        let mut selection = Selection::clone(&applied.selection);
        selection.running.retain(|id, _| job.wanted.contains_key(id));
        selection.waiting.retain(|id, _| job.wanted.contains_key(id));
        let is_placed = |id: &_| selection.running.contains_key(id) || selection.waiting.contains_key(id);
        selection.kept = job.wanted.keys().filter(|id| !is_placed(id)).copied().collect();

        self.backend.unload(&home, &state, &selection).await?;
        let state = self.list(&home, &applied.unlisted).await?;
        let state = self.end_sas(&home, job, &selection, &applied.unlisted, state).await?;
        self.negotiate(&home, job, &selection, &state).await.map(Some)
    }

    fn home(&self, context: &RouterContext<'_>) -> Home {
        Home { sandbox: self.common.sandbox.clone(), ..context.home() }
    }

    fn with_daemon<T>(&self, router: RouterId, act: impl FnOnce(&mut Daemon) -> T) -> Option<T> {
        self.daemons.lock().get_mut(&router).map(act)
    }

    fn switches(&self, job: &Job, state: &State) -> Switches {
        let weigh = |daemon: &mut Daemon| {
            let (selection, mut memory) = (&daemon.applied.as_ref()?.selection, daemon.watcher.memory.lock());
            let mut switches = choices::switches(selection, state, &mut memory.failures, &job.orders);
            switches.extend(choices::shifts(selection, &memory.successors.prepare(state)));
            Some(switches)
        };
        self.with_daemon(job.id, weigh).flatten().unwrap_or_default()
    }

    fn waiting(&self, job: &Job, listed: Option<&State>) -> Standbys {
        if B::ABILITIES.holds_redundant_sas {
            return Standbys::new();
        }
        let applied = self.with_daemon(job.id, |daemon| daemon.applied.clone()).flatten().unwrap_or_default();
        let memory = self.memory(job.id);
        memory.lock().turns.waiting(job, listed.unwrap_or(&State::default()), &applied.selection.refused)
    }

    fn is_watching(&self, router: RouterId) -> bool {
        self.daemons.lock().get(&router).is_some_and(|daemon| daemon.watcher.is_running())
    }

    /// Returns what was last applied, if this pass need not look at the configuration.
    fn still_applied(&self, job: &Job, state: &State) -> Option<Arc<Applied>> {
        let daemons = self.daemons.lock();
        let daemon =
            daemons.get(&job.id).filter(|daemon| daemon.is_current && daemon.watcher.is_running())?;
        let applied = daemon.applied.clone()?;
        let can_load = |&id: &ConnectionId| !state.is_up(id) || job.orders.contains(&(id, Order::Close));
        let must_apply = job.depth == Depth::Full
            || applied.fault.is_some()
            || applied.is_esp_in_user_space != self.is_esp_in_user_space.load(Ordering::Relaxed)
            || applied.deferred.iter().any(can_load);
        (!must_apply).then_some(applied)
    }

    async fn watch(&self, home: &Home) -> Result<()> {
        let router = home.namespace.router();
        if !self.is_watching(router) {
            let watcher =
                Watcher::start(self.backend.clone(), home.clone(), self.common.notify.clone()).await?;
            self.daemons.lock().insert(router, Daemon::new(watcher));
        }
        Ok(())
    }

    async fn list(&self, home: &Home, unlisted: &[Definition]) -> Result<State> {
        let mut state =
            self.backend.list(home).await?.with_context(|| format!("{} does not answer", B::DAEMON))?;
        state.definitions.extend_from_slice(unlisted);
        Ok(state)
    }
}
