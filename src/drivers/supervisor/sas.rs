//! The part of a pass that acts on the SAs: ending some, renewing and starting others, and summing them up.

use std::{borrow::Cow, sync::Arc, time::Instant};

use anyhow::Result;
use parking_lot::Mutex;

use super::{Daemon, Supervisor, loggers::log, memory::Memory, sa_plan, warnings};
use crate::{
    drivers::{
        backend::{Backend, Endings, Sa, Start},
        context::{Home, Observations},
        selection::Selection,
        state::{Child, Definition, State},
    },
    model::{
        ConnectionId, Depth, Details, Failure, Invalid, Job, Notice, Observed, Reason, RouterId, Settings,
        Sightings,
    },
};

impl<B: Backend> Supervisor<B> {
    pub(super) fn memory(&self, router: RouterId) -> Arc<Mutex<Memory>> {
        self.with_daemon(router, |daemon| daemon.watcher.memory.clone()).unwrap_or_default()
    }

    /// Returns the state that is left.
    pub(super) async fn end_sas(
        &self,
        home: &Home,
        job: &Job,
        selection: &Selection,
        unlisted: &[Definition],
        mut state: State,
    ) -> Result<State> {
        let memory = self.memory(job.id);
        memory.lock().note(selection, &mut state, Instant::now());
        let surplus = memory.lock().surplus(selection, &state, Instant::now());
        let orders = memory.lock().inheritance.destructive(&job.orders);
        let endings = sa_plan::endings(selection, &state, &orders, &surplus, B::ABILITIES);
        if endings == Endings::default() {
            return Ok(state);
        }
        self.backend.end(home, &state, &endings).await?;
        let mut state = self.list(home, unlisted).await?;
        memory.lock().note(selection, &mut state, Instant::now());
        sa_plan::leave_out(&mut state, &endings);
        Ok(state)
    }

    /// Starts what is ordered or due, and says how the connections stand.
    pub(super) async fn negotiate(
        &self,
        home: &Home,
        job: &Job,
        selection: &Selection,
        state: &State,
    ) -> Result<Observations> {
        self.settle_inherited(home, job, state).await?;
        let (memory, now) = (self.memory(job.id), Instant::now());
        let mut starts = memory.lock().pairs.starts(selection, state, &job.orders, B::ABILITIES, now);
        let mut renewals: Vec<_> =
            memory.lock().stalls.renewals(state, now).into_iter().map(Sa::Ike).collect();
        let start_like = |child: &Child| {
            let definition = state.definitions.iter().find(|each| each.name == child.definition.name)?;
            Some(Start { running: selection.running.get(&definition.owner?), definition })
        };
        starts.extend(memory.lock().successors.begin(state, now).into_iter().filter_map(start_like));
        let unanswered = memory.lock().counters.renewals(state, now);
        for connection in unanswered.iter().filter_map(|child| child.definition.owner) {
            log!(info, B, "driver", %connection, "nothing returns through an SA, so it is renewed");
        }
        let mut overtaken = Vec::new();
        if B::ABILITIES.holds_redundant_sas {
            overtaken = memory.lock().redundancy.renewals(state, now);
            overtaken.retain(|child| !unanswered.contains(child));
        }
        for child in unanswered.into_iter().chain(overtaken) {
            // With IKEv1 a new child replaces its like. A rekey that got no answer would keep the child from moving
            // to a new IKE SA.
            match start_like(child).filter(|_| child.is_v1 && B::ABILITIES.queues_exchanges) {
                Some(start) => starts.push(start),
                None => renewals.push(Sa::Child(child.id)),
            }
        }
        if !renewals.is_empty() {
            self.backend.renew(home, state, &renewals).await?;
        }
        if !starts.is_empty() {
            for (id, why) in self.backend.initiate(home, state, &starts).await? {
                (self.common.notify)(
                    job.id,
                    Notice::Failed(id, Failure { reason: Reason::LocalFailure, words: why.0 }),
                );
            }
        }
        if job.depth == Depth::Full {
            self.note_settings(home, job, selection).await;
        }
        self.identify(home).await;

        let mut carrying = Cow::Borrowed(state);
        for child in memory.lock().inheritance.as_children() {
            carrying.to_mut().children.push(child);
        }
        self.with_daemon(job.id, |daemon| self.follow_up(daemon, job, selection, &carrying, now));
        let mut observations = observe::<B>(selection, &carrying);
        self.refuse_impossible(job, selection, &mut observations).await;
        Ok(observations)
    }

    /// Tells the core of changed details, and has it come back when more is due.
    fn follow_up(&self, daemon: &mut Daemon, job: &Job, selection: &Selection, state: &State, now: Instant) {
        let memory = daemon.watcher.memory.clone();
        let warnings = warnings::all(selection, state, &memory.lock(), follows_policy::<B>);
        let mut standbys = memory.lock().redundancy.standbys(state);
        standbys.extend(&selection.waiting);
        let inherited = memory.lock().inheritance.dependents(job);
        let daemons = daemon.identity.iter().map(|identity| (job.id, self.describe(identity))).collect();
        let details = Details { warnings, standbys, inherited, daemons, ..Details::default() };
        // The core may have forgotten the router since the last full pass.
        if details != daemon.details || job.depth == Depth::Full {
            daemon.details = details.clone();
            (self.common.notify)(job.id, Notice::Details(details.into()));
        }
        let (notify, router) = (self.common.notify.clone(), job.id);
        let mut memory = memory.lock();
        let sightings = Sightings { sas: memory.turnover.sas(), strangers: memory.strangers.0.clone() };
        for notice in memory.turnover.take_notices().into_iter().chain([Notice::Sightings(sightings)]) {
            notify(router, notice);
        }
        daemon.watcher.set_timer(memory.next_look(now), move || notify(router, Notice::PassNeeded));
    }
}

/// Nothing tells how an inherited SA's IKE SA was made.
fn follows_policy<B: Backend>(child: &Child, settings: &Settings) -> bool {
    child.is_inherited || B::follows_policy(child, settings)
}

fn observe<B: Backend>(selection: &Selection, state: &State) -> Observations {
    let observe = |id: ConnectionId| {
        if let Some(why) = selection.refused.get(&id) {
            return Observed::Refused(why.clone());
        }
        let settings = selection.running.get(&id).map(|running| &*running.tunnel.settings);
        let follows_policy = |child: &_| settings.is_none_or(|settings| follows_policy::<B>(child, settings));
        let Some(mut established) = state.established(id, follows_policy) else { return Observed::Down };
        if let Some(settings) = settings {
            established.missing_pairs = state.uncovered(id, &settings.subnets);
        }
        Observed::Up(established)
    };
    let waiting = selection.waiting.iter().map(|(&id, holder)| {
        let why =
            format!("{} holds one SA for the same subnets, so it waits until {holder} fails", B::DAEMON);
        (id, Observed::Refused(Invalid(why)))
    });
    selection.running.keys().chain(&selection.kept).map(|&id| (id, observe(id))).chain(waiting).collect()
}
