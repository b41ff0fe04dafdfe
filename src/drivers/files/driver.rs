//! One pass over a router's daemon.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, anyhow, ensure};

use super::{
    Daemon, Files, Place, Refusals, State, Tunnels,
    configuration::digest,
    last_words,
    marker::Marker,
    notices::Notices,
    plan::{self, Inputs},
    templates,
    variables::variables,
    watch::Watcher,
};
use crate::{
    config::IpsecOptions,
    drivers::site::{Events, Observations, Site},
    model::{ConnectionId, Depth, Invalid, Observed, Order, RouterId, Wanted},
    storage::{self, Record},
};

pub struct Driver<D> {
    daemon: Arc<D>,
    options: IpsecOptions,
    events: Events,
    notices: Notices,
    routers: Mutex<HashMap<RouterId, (Watcher, Outcome)>>,
}

/// What applying the files left for later passes.
#[derive(Clone, Default)]
struct Outcome {
    refusals: Refusals,
    deferred: BTreeSet<ConnectionId>,
    /// Why the templates cannot be used.
    fault: Option<String>,
}

impl<D: Daemon> Driver<D> {
    pub fn new(daemon: D, options: &IpsecOptions, events: Events) -> Result<Self> {
        let notices = Notices::new(D::LOG)?;
        Ok(Self {
            daemon: Arc::new(daemon),
            options: options.clone(),
            events,
            notices,
            routers: Mutex::default(),
        })
    }

    pub async fn converge(&self, site: &Site<'_>) -> Result<Option<Observations>> {
        let place =
            Place { namespace: site.namespace.clone(), directory: site.directory.into(), run_target: D::RUN };
        let has_files = place.etc().is_dir() && place.run().is_dir();
        let mut state = if has_files && !site.is_new { self.daemon.state(&place).await? } else { None };
        // Only a full pass can replace it. Failing brings one, and keeps the watcher until then.
        let must_answer = site.job.depth == Depth::Tunnels && self.is_watching(site.job.id);
        ensure!(state.is_some() || !must_answer, "{} does not answer", D::NAME);

        let orders = site.job.orders.iter();
        let closing = orders.filter(|(_, order)| *order == Order::Close).map(|&(id, _)| id).collect();
        let outcome = match state.as_ref().and_then(|state| self.still_applied(site, state, &closing)) {
            Some(outcome) => outcome,
            None => self.apply(site, &place, &mut state, &closing).await?,
        };
        let Some(mut state) = state else { return Ok(None) };
        self.carry_out(site, &place, &mut state, &outcome.refusals).await?;
        Ok(Some(observe::<D>(site, &state, &outcome.refusals)))
    }

    pub fn forget(&self, router: RouterId) {
        self.routers().remove(&router);
    }

    fn routers(&self) -> MutexGuard<'_, HashMap<RouterId, (Watcher, Outcome)>> {
        self.routers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_watching(&self, router: RouterId) -> bool {
        self.routers().get(&router).is_some_and(|(watcher, _)| !watcher.has_lost_the_daemon())
    }

    /// The last outcome, if this pass need not look at the files.
    fn still_applied(&self, site: &Site, state: &State, closing: &BTreeSet<ConnectionId>) -> Option<Outcome> {
        let routers = self.routers();
        let (watcher, outcome) = routers.get(&site.job.id)?;
        let must_apply = site.job.depth == Depth::Full
            || watcher.has_lost_the_daemon()
            || outcome.fault.is_some()
            || outcome.deferred.iter().any(|id| !state.is_up(*id) || closing.contains(id));
        (!must_apply).then(|| outcome.clone())
    }

    async fn state(&self, place: &Place) -> Result<State> {
        self.daemon.state(place).await?.ok_or_else(|| anyhow!("{} does not answer", D::NAME))
    }

    /// Leaves `running` empty if no daemon runs and none may start.
    async fn apply(
        &self,
        site: &Site<'_>,
        place: &Place,
        running: &mut Option<State>,
        closing: &BTreeSet<ConnectionId>,
    ) -> Result<Outcome> {
        let (wanted, old) = (&site.job.wanted, Files::read(&place.etc())?);
        let mut marker = match (Marker::read(site.directory)?, &old, &*running) {
            (Some(marker), ..) => marker,
            (None, Some(old), Some(state)) => {
                // Before the files that it is worked out from are replaced.
                let marker = plan::inherit::<D>(wanted, old, state);
                marker.write(site.directory)?;
                tracing::info!("took over the running {}", D::NAME);
                marker
            }
            _ => Marker::fresh(),
        };
        if running.is_none() && !site.may_start {
            self.forget(site.job.id);
            return Ok(Outcome::default());
        }

        let (mut tunnels, mut refusals) = plan::select::<D>(wanted, &marker);
        let (files, fault) = match self.render(site, place, &tunnels, &marker, old.as_ref()).await {
            Ok(files) => (files, None),
            // The last good files go on serving the connections that have not changed.
            Err(error) => {
                let fault = format!("{error:#}");
                let files = old.ok_or(error)?.only(|id| wanted.contains_key(&id));
                let changed =
                    tunnels.extract_if(.., |&id, tunnel| !plan::is_applied::<D>(&marker, id, tunnel));
                refusals.extend(changed.map(|(id, _)| (id, Invalid(fault.clone()))));
                (files, Some(fault))
            }
        };

        let setup = digest([files.setup().as_str()]);
        let can_restart =
            |state: &mut State| site.may_start && marker.setup != setup && state.children.is_empty();
        if running.take_if(can_restart).is_some() {
            self.forget(site.job.id);
            self.daemon.shut_down(place).await?;
        }
        let mut state = match running.take() {
            Some(state) => state,
            None => {
                (marker.setup, marker.shared, marker.files) = (setup, String::new(), String::new());
                marker.connections.values_mut().for_each(|applied| applied.text.clear());
                self.start(site, place, &files, &marker).await?
            }
        };

        let inputs = Inputs {
            files: &files,
            state: &state,
            marker: &marker,
            tunnels: &tunnels,
            kept: &others(site, &tunnels),
            closing,
        };
        let plan::Plan { changes, close, deferred, marker: mut next } = plan::plan::<D>(&inputs);
        if next != marker || !changes.load.is_empty() || !changes.unload.is_empty() || !close.is_empty() {
            // Loading comes first, or the peer could bring the old settings back up.
            let mut refused = self.daemon.load(place, &changes).await?;
            state = self.state(place).await?;
            self.close(place, &mut state, close).await?;
            for (&id, applied) in &mut next.connections {
                if tunnels.contains_key(&id) && !state.is_defined(id) && applied.refusal.is_none() {
                    let unexplained =
                        || Invalid(format!("{} loaded no conn named {id} from ipsec.conf", D::NAME));
                    applied.refusal = Some(refused.remove(&id).unwrap_or_else(unexplained));
                }
            }
            next.write(site.directory)?;
        }
        for id in tunnels.keys() {
            refusals
                .extend(next.connections.get(id).and_then(|applied| Some((*id, applied.refusal.clone()?))));
        }
        *running = Some(state);
        let outcome = Outcome { refusals, deferred, fault };
        self.watch(place, tunnels, outcome.clone())?;
        Ok(outcome)
    }

    /// Fails if the daemon cannot parse the result, or if it would cost an unchanged connection its `conn`.
    async fn render(
        &self,
        site: &Site<'_>,
        place: &Place,
        tunnels: &Tunnels,
        marker: &Marker,
        old: Option<&Files>,
    ) -> Result<Files> {
        let variables = variables(site.job, tunnels, &D::DIALECT, &self.options, self.daemon.version());
        let files = templates::render(&self.options.templates, &D::TEMPLATES, &variables)?;
        let files = files.keeping(old.unwrap_or(&Files::default()), &others(site, tunnels));
        if old.is_none_or(|old| old.conf != files.conf) {
            create_directories(place)?;
            let draft = place.etc().join("ipsec.conf.draft");
            storage::write(&draft, &files.conf)?;
            let output =
                self.daemon.syntax_check(place, "/etc/ipsec.conf.draft").output(site.namespace, b"").await?;
            ensure!(
                output.status.success(),
                "{} cannot read {}: {}",
                D::NAME,
                draft.display(),
                last_words(&output)
            );
            let mut skipped = D::skipped(&output);
            for (&id, tunnel) in tunnels {
                let is_loaded = marker.connections.get(&id).is_some_and(|applied| applied.refusal.is_none());
                if is_loaded && plan::is_applied::<D>(marker, id, tunnel) {
                    skipped.remove(&id).map_or(Ok(()), Err).with_context(|| draft.display().to_string())?;
                    let has_conn = files.sections().any(|section| section.owner() == Some(id));
                    ensure!(has_conn, "{} has no conn named {id}", draft.display());
                }
            }
            storage::remove(&draft)?;
        }
        Ok(files)
    }

    async fn start(&self, site: &Site<'_>, place: &Place, files: &Files, marker: &Marker) -> Result<State> {
        self.forget(site.job.id);
        site.clear().await?;
        create_directories(place)?;
        marker.write(site.directory)?;
        self.daemon.start(place, files).await?;
        tracing::info!("started {}", D::NAME);
        self.state(place).await
    }

    fn watch(&self, place: &Place, tunnels: Tunnels, outcome: Outcome) -> Result<()> {
        let (router, mut routers) = (place.namespace.router(), self.routers());
        let (watcher, last) = routers.remove(&router).unzip();
        if let Some(fault) =
            outcome.fault.as_ref().filter(|_| last.is_none_or(|last| last.fault != outcome.fault))
        {
            tracing::error!("{fault}; what runs is left as it is");
        }
        let watcher = match watcher.filter(|watcher| !watcher.has_lost_the_daemon()) {
            Some(watcher) => watcher,
            None => Watcher::start(self.daemon.clone(), place.clone(), &self.notices, self.events.clone())?,
        };
        watcher.set_tunnels(tunnels);
        routers.insert(router, (watcher, outcome));
        Ok(())
    }

    async fn close(&self, place: &Place, state: &mut State, mut ids: BTreeSet<ConnectionId>) -> Result<()> {
        let owners = state.owners();
        ids.retain(|id| owners.contains(id) || state.pending.contains(id));
        // An SA that two of them share ends with the last, so each looks at what the one before left.
        for id in ids {
            self.daemon.close(place, state, id).await?;
            *state = self.state(place).await?;
        }
        Ok(())
    }

    async fn carry_out(
        &self,
        site: &Site<'_>,
        place: &Place,
        state: &mut State,
        refusals: &Refusals,
    ) -> Result<()> {
        let must_close = |&&(id, order): &&(ConnectionId, Order)| match order {
            Order::Close => true,
            Order::Initiate { again, .. } => again && !state.is_up(id),
        };
        let closing = site.job.orders.iter().filter(must_close).map(|&(id, _)| id).collect();
        self.close(place, state, closing).await?;
        for &(id, order) in &site.job.orders {
            if let Order::Initiate { split, .. } = order
                && !state.pending.contains(&id)
                && !refusals.contains_key(&id)
            {
                for name in state.to_initiate(id, split) {
                    self.daemon.initiate(place, name).await?;
                }
            }
        }
        Ok(())
    }
}

/// The wanted connections that are left as they are.
fn others(site: &Site, tunnels: &Tunnels) -> BTreeSet<ConnectionId> {
    site.job.wanted.keys().copied().filter(|id| !tunnels.contains_key(id)).collect()
}

fn create_directories(place: &Place) -> Result<()> {
    storage::create_directory(&place.etc())?;
    storage::create_directory(&place.run())
}

fn observe<D: Daemon>(site: &Site, state: &State, refusals: &Refusals) -> Observations {
    let observe = |(&id, wanted): (&ConnectionId, &Wanted)| {
        let established = state.established(id, |child| match wanted {
            Wanted::Run(tunnel) => D::follows_policy(child, &tunnel.settings),
            Wanted::Keep => true,
        });
        let seen = established.map_or(Observed::Down, Observed::Up);
        (id, refusals.get(&id).cloned().map_or(seen, Observed::Refused))
    };
    site.job.wanted.iter().map(observe).collect()
}
