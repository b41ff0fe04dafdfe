//! The main loop. If any of the tasks that it watches ends, so does the process.

use std::{
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use futures::{FutureExt, StreamExt};
use sd_notify::NotifyState;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, sleep_until, timeout},
};
use tracing::{info, warn};

use super::{
    effects::Performer,
    host,
    inputs::{Input, Inputs},
    pass_thread::PassThread,
    questions::{Responder, send_peer_settings},
    recording::Recording,
    reload::Reloader,
    startup::{self, Started},
    state_folder::StateFolder,
    watchdog::Watchdog,
};
use crate::{
    agent::{self, Agent, Effect, Event},
    allocator,
    config::{Additions, Arguments, Config},
    logging,
    model::{Ownership, OwnershipEvent, SwitchEvent},
    namespace,
};

/// Each turn of the loop looks at every router. While many passes run it pays to let inputs gather, so the loop
/// rests this many times as long as it has worked.
const REST_FOR_WORK: u32 = 20;
const MANY_PASSES: usize = 4;
/// A timer cannot wait less.
const SHORTEST_REST: Duration = Duration::from_millis(1);
const LONGEST_REST: Duration = Duration::from_millis(5);

/// Runs the agent until it is told to stop.
pub(crate) async fn serve(
    arguments: &Arguments,
    config: &Config,
    additions: &Additions,
    log: &logging::Handle,
) -> Result<()> {
    if let Some(why) = &additions.loaded_extension {
        bail!("{why}");
    }
    host::check_capabilities()?;
    let state_folder = Arc::new(StateFolder::lock(&config.ipsec.config_base_dir)?);
    host::raise_open_file_limit();
    info!(version = env!("CARGO_PKG_VERSION"), host = config.host, "starting");

    let pass_thread = PassThread::start().await?;
    let result = async {
        let Started { tasks, inputs, performer, responder, recording, ownership } =
            startup::start(config, additions, &state_folder, pass_thread.runtime()).await?;
        let mut agent = Agent::new(core_options(config), Instant::now());
        agent.set_profile(additions.profile, Instant::now());
        agent.initiates_after_move = additions.initiate_after_move;
        let mut main_loop = MainLoop {
            agent,
            ownership,
            tasks,
            inputs,
            performer,
            responder,
            recording,
            reloader: Reloader::new(arguments, config, additions, log),
            watchdog: Watchdog::new(pass_thread.runtime().clone()),
            has_garbage: false,
        };
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        main_loop.run().await?;
        main_loop.finish_passes(config.graceful_shutdown_timeout).await;
        main_loop.recording.finish().await;
        Ok(())
    }
    .await;
    // The lock is held until no pass can run any more.
    pass_thread.stop().await;
    result
}

fn core_options(config: &Config) -> agent::Options {
    // Chassis that started together should not fetch together.
    let spread = 1.0 - fastrand::f64() / 10.0;
    agent::Options {
        host: config.host.clone(),
        resync_interval: config.resync_interval.map(|interval| interval.mul_f64(spread)),
        poll_interval: config.ipsec.status_check_interval,
    }
}

struct MainLoop {
    agent: Agent,
    ownership: watch::Sender<Ownership>,
    /// Each of these tasks should run for ever, and returns its name if it does not.
    tasks: JoinSet<&'static str>,
    inputs: Inputs,
    performer: Performer,
    responder: Responder,
    recording: Recording,
    reloader: Reloader,
    watchdog: Watchdog,
    /// A fetch has freed memory that the allocator still holds.
    has_garbage: bool,
}

impl MainLoop {
    async fn run(&mut self) -> Result<()> {
        loop {
            let began = Instant::now();
            let deadline = self.do_what_is_due(began);
            let rest = (began.elapsed() * REST_FOR_WORK).min(LONGEST_REST);
            if rest >= SHORTEST_REST && self.performer.passes.len() >= MANY_PASSES {
                sleep(rest).await;
            }
            let batch = self.next_batch(deadline).await?;
            let now = Instant::now();
            for input in batch {
                if self.handle(input, now).is_break() {
                    return Ok(());
                }
            }
        }
    }

    /// Returns when more is due if no input comes.
    fn do_what_is_due(&mut self, now: Instant) -> Option<Instant> {
        for effect in self.agent.advance(now) {
            match effect {
                Effect::Fetch if self.agent.must_skip_fetch() => self.performer.skip_fetch(),
                effect => self.performer.perform(effect),
            }
        }
        self.recording.record(self.agent.take_journal());
        let ownership = self.agent.ownership();
        if *self.ownership.borrow() != ownership {
            self.ownership.send_replace(ownership);
        }
        self.responder.send_snapshots(&self.agent, now);
        if self.has_garbage && self.performer.is_idle() {
            self.has_garbage = false;
            allocator::return_free_pages();
        }
        let deadlines = [self.agent.deadline(now), self.responder.deadline(), self.watchdog.feed(now)];
        deadlines.into_iter().flatten().min()
    }

    async fn next_batch(&mut self, deadline: Option<Instant>) -> Result<Vec<Input>> {
        let wake_at = deadline.unwrap_or_else(Instant::now);
        let mut passed = Vec::new();
        let mut batch = tokio::select! {
            Some(batch) = self.inputs.next() => batch,
            Some(done) = self.performer.passes.join_next() => {
                passed.push(Input::Event(done??));
                Vec::new()
            }
            Some(done) = self.performer.calls.join_next() => vec![Input::Event(done?)],
            () = self.reloader.finished() => vec![Input::Event(Event::Resynchronise)],
            Some(ended) = self.tasks.join_next() => bail!("the {} task has ended", ended?),
            () = sleep_until(wake_at.into()), if deadline.is_some() => Vec::new(),
        };
        while let Some(done) = self.performer.passes.try_join_next() {
            passed.push(Input::Event(done??));
        }
        while let Some(done) = self.performer.calls.try_join_next() {
            batch.push(Input::Event(done?));
        }
        if !passed.is_empty() {
            // A pass sends its details before it ends, and its outcome is read in their light.
            batch.extend(self.inputs.next().now_or_never().flatten().into_iter().flatten());
        }
        batch.extend(passed);
        Ok(batch)
    }

    fn handle(&mut self, input: Input, now: Instant) -> ControlFlow<()> {
        match input {
            Input::Event(event) => self.handle_event(event, now),
            Input::Notice(router, notice) => self.agent.handle_notice(router, notice, now),
            Input::Namespace(router) => self.agent.handle_namespace_change(router, now),
            Input::Ownership(event) => {
                if matches!(event, OwnershipEvent::Fenced(router, Some(_)) if !self.agent.is_fenced(router)) {
                    self.performer.metrics.count_ownership_change("fence");
                }
                self.agent.handle_ownership(event, now);
            }
            Input::Asked(asked) => self.responder.receive(asked, &mut self.agent, now),
            Input::AskedForSettings(request) => send_peer_settings(request, &self.agent),
            Input::Reap => namespace::reap(),
            Input::Reload => self.reloader.request(),
            Input::Stop => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    fn handle_event(&mut self, event: Event, now: Instant) {
        match event {
            Event::Switch(SwitchEvent::Connected { .. }) => self.performer.search(),
            Event::Fetched(_) => {
                self.responder.forget_departed_connections(&self.agent);
                self.has_garbage = true;
            }
            _ => {}
        }
        self.agent.handle(event, now);
    }

    async fn finish_passes(&mut self, limit: Option<Duration>) {
        info!("stopping; the tunnels stay up");
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
        let passes = &mut self.performer.passes;
        let all_ended = async { while passes.join_next().await.is_some() {} };
        if timeout(limit.unwrap_or(Duration::MAX), all_ended).await.is_err() {
            warn!("not waiting any longer for {} passes", passes.len());
        }
    }
}
