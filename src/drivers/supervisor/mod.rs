//! Decides what happens to each router's daemon, whichever back end carries it out.
//!
//! A pass lists the SAs, applies the configuration if that may have changed, ends SAs, and starts attempts.
//! This file, `identity`, `replacement`, `sas` and `watcher` do the I/O. The other files decide, and do none.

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
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use self::{choices::Switches, identity::Identity, loggers::log, record::Record, watcher::Watcher};
use super::{
    backend::{Backend, Loaded, RenderInput, Rendered},
    context::{Home, Observations, RouterContext},
    selection::Selection,
    state::{Definition, State},
    templates::Files,
};
use crate::{
    config::{Exceptions, Workarounds},
    model::{ConnectionId, Depth, Details, Invalid, Job, Notify, Order, RouterId, Standbys},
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

    /// Gives the daemon its configuration, starting one if none is `listed`, and ends the SAs that must go.
    async fn apply(
        &self,
        context: &RouterContext<'_>,
        home: &Home,
        listed: Option<State>,
        mut switches: Switches,
        waiting: Standbys,
    ) -> Result<(Arc<Applied>, State)> {
        let job = context.job;
        let begin = |daemon: &mut Daemon| {
            daemon.is_current = false;
            daemon.applied.clone()
        };
        let previous = self.with_daemon(job.id, begin).flatten();
        let (mut record, is_takeover) = open_record::<B>(job, home, listed.as_ref())?;
        let inherits = listed.is_none() && self.inherit_sas(context, home).await?;
        if listed.is_none() {
            switches.extend(choices::at_start(inherits));
        } else {
            self.locate_esp(home).await;
        }
        let loaded_ike_names =
            if listed.is_some() { self.backend.loaded_ike_names(home).await? } else { BTreeSet::new() };
        let mut selection =
            select::select(&job.wanted, &job.router, &record, &loaded_ike_names, B::ABILITIES, B::check);
        select::set_ranks(&mut selection, job);
        selection.running.retain(|id, _| !waiting.contains_key(id));
        selection.waiting = waiting;
        if is_takeover {
            switches.extend(choices::inherited(&selection));
        }
        let sas = listed.clone().unwrap_or_default();
        let chosen = choices::settle(&mut selection, &sas, &record.choices, &switches, B::ABILITIES);
        select::mark_loaded(&mut selection, previous.as_ref().map(|previous| &*previous.selection), &sas);
        select::set_workarounds(&mut selection, self.common.workarounds, &self.common.exceptions);
        let is_esp_in_user_space = self.is_esp_in_user_space.load(Ordering::Relaxed);
        select::limit_data_path(&mut selection, is_esp_in_user_space);

        let required = select::in_service(&selection, &record);
        let rendered = self
            .backend
            .render(&RenderInput { home, job, selection: &selection, required: &required })
            .await?;
        if let Some(fault) = &rendered.fault {
            select::refuse_outdated(&mut selection, &Invalid(fault.clone()));
            if previous.is_none_or(|previous| previous.fault != rendered.fault) {
                log!(error, B, "driver", "{fault}; what runs is left as it is");
            }
        }
        let mut state = match listed {
            Some(state) if self.may_stay(context, &state, &rendered, &record).await? => state,
            listed => {
                if listed.is_some() {
                    self.forget(job.id);
                    self.backend.shut_down(home).await?;
                }
                if inherits {
                    context.clear_directory()?
                } else {
                    context.clear().await?
                }
                record.choices.clone_from(&chosen);
                self.start(home, &rendered, &mut record).await?
            }
        };

        if B::ABILITIES.holds_redundant_sas {
            home.namespace.accept_replies(job.redundant().into_iter().map(|(_, tunnel)| tunnel)).await?;
        }

        let mut plan =
            load_plan::plan(&selection, &rendered.digests, &state, &record, &job.orders, B::ABILITIES);
        let must_load = plan.has_changes || B::ABILITIES.knows_what_it_loaded;
        let mut loaded = Loaded::default();
        // Loading comes before ending SAs, or the peer could bring the old settings back up.
        if must_load {
            loaded = self.backend.load(home, &plan.changes(&selection, &rendered.configuration)).await?;
        }
        // Watching comes before listing, so that no change falls between the two.
        self.watch(home).await?;
        if inherits {
            self.hold_early_packets(home).await;
        } else if context.is_new {
            self.with_daemon(job.id, |daemon| daemon.may_have_inherited = false);
        }
        if must_load {
            state = self.list(home, &loaded.unlisted).await?;
            plan.note_refusals(&selection, &state, loaded.refusals, B::DAEMON);
        }
        plan.refuse(&mut selection);
        let state = self.end_sas(home, job, &selection, &loaded.unlisted, state).await?;

        // The record is written last, so that after a crash the outdated SAs are still known as such.
        let (mut next, deferred) = plan.finish(&mut selection, &state, &record, B::ABILITIES);
        next.choices = chosen;
        if next != record
            && let Err(error) = next.write(&home.directory, B::ABILITIES.interface)
        {
            // Where the names show which SAs are current, a full disk need not stop the tunnels.
            ensure!(B::ABILITIES.names_have_digests, error);
            log!(warn, B, "driver", "{error:#}");
        }
        if is_takeover {
            log!(info, B, "driver", "took over the running {}", B::DAEMON);
        }
        let (selection, unlisted) = (Arc::new(selection), loaded.unlisted);
        let applied =
            Arc::new(Applied { selection, unlisted, deferred, fault: rendered.fault, is_esp_in_user_space });
        if let Some(daemon) = self.daemons.lock().get_mut(&job.id) {
            daemon.watcher.set_selection(applied.selection.clone());
            daemon.applied = Some(applied.clone());
            daemon.is_current = true;
        }
        Ok((applied, state))
    }

    /// A daemon that started with other settings is replaced once its router carries nothing.
    async fn may_stay(
        &self,
        context: &RouterContext<'_>,
        state: &State,
        rendered: &Rendered<B::Configuration>,
        record: &Record,
    ) -> Result<bool> {
        Ok(record.setup == rendered.digests.setup
            || !state.children.is_empty()
            || !context.may_start
            || context.namespace.has_live_sas().await?)
    }

    async fn start(
        &self,
        home: &Home,
        rendered: &Rendered<B::Configuration>,
        record: &mut Record,
    ) -> Result<State> {
        record.note_start(&rendered.digests.setup);
        record.write(&home.directory, B::ABILITIES.interface)?;
        self.backend.start(home, &rendered.configuration).await?;
        log!(info, B, "driver", "started {}", B::DAEMON);
        self.list(home, &[]).await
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

/// Returns the daemon's record, and whether it had to be worked out for a daemon that another program started.
fn open_record<B: Backend>(job: &Job, home: &Home, listed: Option<&State>) -> Result<(Record, bool)> {
    let stored = Record::read(&home.directory, B::ABILITIES.interface);
    // A dead daemon's record still says which of two keys was in use, but a new daemon can do without it.
    let Some(state) = listed else { return Ok((stored.ok().flatten().unwrap_or_else(Record::fresh), false)) };
    if let Some(record) = stored? {
        return Ok((record, false));
    }
    let files = Files::read(&home.etc())?;
    let inherit = |files| takeover::inherit(&job.wanted, files, state, B::ABILITIES);
    let record = files.as_ref().map_or_else(Record::fresh, inherit);
    // It is written before the files are replaced, and before the daemon hears a name that depends on the salt.
    record.write(&home.directory, B::ABILITIES.interface)?;
    let secrets = home.etc().join("ipsec.secrets").metadata().and_then(|file| file.modified());
    let secrets_age = secrets.ok().and_then(|time| time.elapsed().ok()).unwrap_or(Duration::MAX);
    for connection in
        takeover::older_than(state, secrets_age).iter().filter(|id| record.connections.contains_key(id))
    {
        log!(warn, B, "driver", %connection, "this SA is older than ipsec.secrets: reset it if its key has changed");
    }
    Ok((record, files.is_some()))
}
