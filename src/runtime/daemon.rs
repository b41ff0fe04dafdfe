//! The main loop. If any of the tasks that it starts ends, so does the process.

use std::{
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use futures::{FutureExt, Stream, StreamExt, stream};
use sd_notify::NotifyState;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{
        Notify,
        mpsc::{self, UnboundedReceiver},
    },
    task::JoinSet,
    time::{sleep, sleep_until, timeout},
};
use tracing::{error, info, warn};

use super::{effects::Performer, host, memory, questions::Desk};
use crate::{
    agent::{self, Agent, Event},
    config::{Additions, Arguments, Config},
    heartbeat, logging,
    model::{DaemonEvent, SwitchEvent},
    namespace,
    observe::{self, Asked, Metrics},
    ovsdb::Switch,
    restore::Store,
    router::Routers,
    rpc,
};

/// How long Neutron gets to answer before routers are restored from disk.
const RESTORE_AFTER: Duration = Duration::from_secs(3);
/// Events handled before the core is asked what to do about them.
const BATCH: usize = 256;

enum Input {
    Event(Event),
    Asked(Asked),
    Reap,
    Reload,
    Stop,
}

pub async fn serve(
    arguments: &Arguments,
    config: &Config,
    additions: &Additions,
    log: &logging::Handle,
) -> Result<()> {
    host::check_capabilities()?;
    let _lock = host::lock(&config.ipsec.config_base_dir)?;
    host::raise_open_file_limit();
    memory::use_one_arena();
    info!(version = env!("CARGO_PKG_VERSION"), host = config.host, "starting");

    let mut tasks = JoinSet::new();
    let (mut performer, inputs) = start(config, additions, &mut tasks).await?;
    let mut inputs = std::pin::pin!(inputs.ready_chunks(BATCH));
    // Chassis that started together should not fetch together.
    let resync_interval =
        config.resync_interval.map(|interval| interval.mul_f64(1.0 - fastrand::f64() / 10.0));
    let options = agent::Options {
        host: config.host.clone(),
        resync_interval,
        poll_interval: config.ipsec.status_check_interval,
    };
    let (mut agent, mut desk) = (Agent::new(options, Instant::now()), Desk::default());
    let (mut watchdog, mut has_fetched) = (Watchdog::new(), false);
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    'running: loop {
        let now = Instant::now();
        agent.advance(now).into_iter().for_each(|effect| performer.perform(effect));
        desk.serve_viewers(&agent, now);
        if performer.passes.is_empty() && performer.calls.is_empty() && mem::take(&mut has_fetched) {
            memory::return_free_pages();
        }
        let deadline = [agent.deadline(now), desk.deadline(), watchdog.feed(now)].into_iter().flatten().min();

        let mut batch = tokio::select! {
            Some(batch) = inputs.next() => batch,
            Some(done) = performer.passes.join_next() => vec![Input::Event(done?)],
            Some(done) = performer.calls.join_next() => vec![Input::Event(done?)],
            Some(ended) = tasks.join_next() => bail!("the {} task has ended", ended?),
            () = sleep_until(deadline.unwrap_or(now).into()), if deadline.is_some() => Vec::new(),
        };
        while let Some(done) = performer.passes.try_join_next() {
            batch.push(Input::Event(done?));
        }
        let now = Instant::now();
        for input in batch {
            match input {
                Input::Event(Event::Daemon(router, DaemonEvent::Logged(connection, line))) => {
                    if config.ipsec.detailed_logging {
                        info!(%router, %connection, "IKE: {line}");
                    }
                    desk.logs.add(connection, &line);
                }
                Input::Event(event) => {
                    match event {
                        Event::Switch(SwitchEvent::Connected { .. }) => performer.search(),
                        Event::Fetched(_) => {
                            desk.logs.retain(&agent.connections());
                            has_fetched = true;
                        }
                        _ => {}
                    }
                    agent.handle(event, now);
                }
                Input::Asked(asked) => desk.receive(asked, &mut agent, now),
                Input::Reap => namespace::reap(),
                Input::Reload => {
                    reload(arguments, config, log);
                    agent.handle(Event::Resynchronise, now);
                }
                Input::Stop => break 'running,
            }
        }
    }

    info!("stopping; the tunnels stay up");
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    let finish = async { while performer.passes.join_next().await.is_some() {} };
    if timeout(config.graceful_shutdown_timeout.unwrap_or(Duration::MAX), finish).await.is_err() {
        warn!("not waiting any longer for {} passes", performer.passes.len());
    }
    Ok(())
}

async fn start(
    config: &Config,
    additions: &Additions,
    tasks: &mut JoinSet<&'static str>,
) -> Result<(Performer, impl Stream<Item = Input> + use<>)> {
    let (own, own_events) = mpsc::unbounded_channel();
    let (daemons, daemon_events) = mpsc::unbounded_channel();
    let (switch_sender, switch_events) = mpsc::unbounded_channel();
    let (southbound, southbound_events) = mpsc::unbounded_channel();
    let (rpc_sender, rpc_events) = mpsc::unbounded_channel();
    let (ask, questions) = mpsc::unbounded_channel();

    let (switch, switch_task) = Switch::start(config.switch.clone(), switch_sender);
    let (neutron, rpc_task) = rpc::start(config.rpc.clone(), rpc_sender);
    let routers = Routers::with_notices(
        config,
        additions,
        switch.clone(),
        own.clone(),
        crate::compat::notify_through(daemons),
    )?;
    // Before any answer from Neutron can be judged.
    own.send(Event::Found(routers.find()?)).ok();
    let metrics = Metrics::default();
    let store = Store::new(&config.ipsec.config_base_dir);
    let stored = match config.restore_from_disk {
        true => store.load(config.restore_max_age, jiff::Timestamp::now())?,
        false => store.clear().map(|()| Vec::new())?,
    };
    let restored = stored
        .into_iter()
        .map(|(id, router, transit)| Input::Event(Event::Restored(id, router, transit.into())));

    tasks.spawn(observe::listen(&config.ipsec.config_base_dir, ask.clone())?.map(|()| "control socket"));
    if let Some(address) = config.metrics_listen {
        tasks.spawn(observe::serve_metrics(address, metrics.clone(), ask).await?.map(|()| "metrics"));
    }
    tasks.spawn(switch_task.map(|()| "Open vSwitch"));
    let announce = Arc::new(Notify::new());
    let heartbeat = heartbeat::run(config.southbound.clone(), switch.chassis(), announce.clone(), southbound);
    tasks.spawn(heartbeat.map(|()| "heartbeat"));
    tasks.spawn(rpc_task.map(|()| "RPC"));

    let inputs = stream::select_all([
        received(own_events, Input::Event),
        received(daemon_events, |(router, event)| Input::Event(Event::Daemon(router, event))),
        received(switch_events, |event| Input::Event(Event::Switch(event))),
        received(southbound_events, |event| Input::Event(Event::Southbound(event))),
        received(rpc_events, |event| Input::Event(Event::Rpc(event))),
        received(questions, Input::Asked),
        sleep(RESTORE_AFTER).map(|()| stream::iter(restored)).flatten_stream().boxed(),
        signalled(SignalKind::child(), || Input::Reap)?,
        signalled(SignalKind::hangup(), || Input::Reload)?,
        signalled(SignalKind::terminate(), || Input::Stop)?,
        signalled(SignalKind::interrupt(), || Input::Stop)?,
    ]);
    Ok((Performer::new(neutron, routers, metrics, announce), inputs))
}

fn received<T: Send + 'static>(
    mut receiver: UnboundedReceiver<T>,
    wrap: fn(T) -> Input,
) -> stream::BoxStream<'static, Input> {
    stream::poll_fn(move |context| receiver.poll_recv(context)).map(wrap).boxed()
}

fn signalled(kind: SignalKind, input: fn() -> Input) -> Result<stream::BoxStream<'static, Input>> {
    let mut signals = signal(kind).context("cannot listen for signals")?;
    Ok(stream::poll_fn(move |context| signals.poll_recv(context)).map(move |()| input()).boxed())
}

/// Only the log's settings change while running. Certificates and templates are read at each use anyway.
fn reload(arguments: &Arguments, running: &Config, log: &logging::Handle) {
    let new = match Config::load(arguments) {
        Ok(new) => new,
        Err(cause) => return error!("keeping the present configuration: {cause}"),
    };
    if let Err(cause) = log.reload(&new.logging) {
        error!("keeping the present log: {cause}");
    }
    new.warnings.iter().for_each(|warning| warn!("{warning}"));
    if (Config { logging: running.logging.clone(), warnings: running.warnings.clone(), ..new }) != *running {
        warn!("options other than those of the log take effect at the next restart");
    }
    info!("reloaded the configuration; resynchronising");
}

/// Fed by the main loop itself, so that systemd restarts the agent when that hangs, and only then.
struct Watchdog(Option<(Duration, Instant)>);

impl Watchdog {
    fn new() -> Self {
        Self(sd_notify::watchdog_enabled().map(|limit| (limit / 3, Instant::now())))
    }

    /// Returns when to call it again.
    fn feed(&mut self, now: Instant) -> Option<Instant> {
        let (interval, due) = self.0.as_mut()?;
        if now >= *due {
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            *due = now + *interval;
        }
        Some(*due)
    }
}
