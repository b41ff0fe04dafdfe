//! The part of a pass that gives the daemon its configuration, and starts a daemon if there is none.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Result, ensure};

use super::{
    Applied, Daemon, Supervisor,
    choices::{self, Switches},
    load_plan,
    loggers::log,
    record::Record,
    select, takeover,
};
use crate::{
    drivers::{
        backend::{Backend, Loaded, RenderInput, Rendered},
        context::{Home, RouterContext},
        state::State,
        templates::Files,
    },
    model::{Invalid, Job, Standbys},
};

impl<B: Backend> Supervisor<B> {
    /// Starts a daemon if none is `listed`. It also ends the SAs that must go.
    pub(super) async fn apply(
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
