//! Starts the long-lived tasks, and connects them to the main loop.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures::{FutureExt, StreamExt, stream};
use tokio::{
    runtime::Handle,
    sync::{
        mpsc::{self, UnboundedSender},
        watch,
    },
    task::JoinSet,
    time::sleep,
};

use super::{
    LOGGER,
    effects::Performer,
    inputs::{self, Input, Inputs, Source, from_channel},
    ownership::{peer_handler, run_errands, start_failover},
    questions::Responder,
    recording::Recording,
    state_folder::StateFolder,
};
use crate::{
    agent::Event,
    config::{Additions, Config},
    failover::{self, drained},
    heartbeat,
    history::Recorder,
    model::{Notice, Notify, Ownership, OwnershipEvent, Profile, RouterId},
    namespace,
    observe::{self, MainLoop, Metrics},
    ovsdb::Switch,
    restore::Store,
    router::Routers,
    rpc,
};

/// Neutron gets this long to answer before routers are restored from disk.
const RESTORE_AFTER: Duration = Duration::from_secs(3);

pub struct Started {
    pub tasks: JoinSet<&'static str>,
    pub inputs: Inputs,
    pub performer: Performer,
    pub responder: Responder,
    pub recording: Recording,
    /// The main loop keeps this current.
    pub ownership: watch::Sender<Ownership>,
}

/// It reads files, which holds nothing up because the tasks begin to run only afterwards.
pub async fn start(
    config: &Config,
    additions: &Additions,
    state_folder: &Arc<StateFolder>,
    pass_runtime: &Handle,
) -> Result<Started> {
    let (chassis_sender, chassis_events) = mpsc::unbounded_channel();
    let (notice_sender, notices) = mpsc::unbounded_channel();
    let (switch_sender, switch_events) = mpsc::unbounded_channel();
    let (southbound_sender, southbound_events) = mpsc::unbounded_channel();
    let (rpc_sender, rpc_events) = mpsc::unbounded_channel();
    let (question_sender, questions) = mpsc::unbounded_channel();
    let (namespace_sender, namespace_changes) = mpsc::unbounded_channel();
    let (errand_sender, errands) = mpsc::unbounded_channel();
    let (settings_sender, settings_requests) = mpsc::unbounded_channel();
    let (ownership_sender, ownership_events) = mpsc::unbounded_channel();
    let ownership = watch::Sender::default();
    let folder = config.ipsec.config_base_dir.clone();
    let is_ovn = additions.profile == Profile::Ovn;
    let is_drained = watch::Sender::new(is_ovn && drained::is_set(&folder));
    ownership_sender.send(OwnershipEvent::Drained(*is_drained.borrow())).ok();

    let (switch, switch_task) = is_ovn.then(|| Switch::start(config.switch.clone(), switch_sender)).unzip();
    let peers = is_ovn.then(|| peer_handler(ownership.subscribe(), ownership_sender.clone()));
    let options = rpc::LinkOptions {
        peers,
        yields_to_extension: !is_ovn,
        skips_name_check: additions.skips_name_check,
    };
    let (neutron, rpc_task) = rpc::start_with_options(config.rpc.clone(), rpc_sender, options);
    let recording =
        Recording { recorder: Recorder::start(&folder, additions.history)?, logs: Arc::default() };
    let notify = route_notices(notice_sender, recording.clone(), config.ipsec.detailed_logging);
    let routers = {
        // The tasks and sockets that the driver makes must belong to the pass thread.
        let _context = pass_runtime.enter();
        Arc::new(Routers::with_additions(config, additions, switch.clone(), chassis_sender.clone(), notify)?)
    };
    // SAs through NAT that have outlived their daemons receive again from now on, whenever Neutron answers.
    let holder = routers.clone();
    pass_runtime.spawn(async move { holder.nat_ports.hold_all().await }).await??;
    // The core must know of leftovers before it judges any answer from Neutron.
    chassis_sender.send(Event::Found(routers.find()?)).ok();
    let restored = restored_routers(config)?;

    let mut tasks = JoinSet::new();
    let restarter = routers.clone();
    let mut main_loop =
        MainLoop::new(question_sender).restarting_with(move |id| restarter.restart_daemon(id));
    main_loop.errands = Some(errand_sender);
    main_loop.settings = Some(settings_sender);
    main_loop.logs = recording.logs.clone();
    let control_socket = state_folder.clone().serve(main_loop.clone())?;
    tasks.spawn(control_socket.map(|()| "control socket"));
    let metrics = Metrics::default();
    if let Some(address) = config.metrics_listen {
        let exporter = observe::export(address, metrics.clone(), main_loop.clone()).await?;
        tasks.spawn(exporter.map(|()| "metrics"));
    }
    let announce = Arc::default();
    let (release_sender, ovn_release) = watch::channel(None);
    if let Some((switch, switch_task)) = switch.zip(switch_task) {
        tasks.spawn(switch_task.map(|()| "Open vSwitch"));
        let heartbeat = heartbeat::run_unless_drained(
            config.southbound.clone(),
            switch.chassis(),
            Arc::clone(&announce),
            southbound_sender,
            is_drained.subscribe(),
            release_sender,
        );
        tasks.spawn(heartbeat.map(|()| "heartbeat"));
        let guard = failover::guard(ownership.subscribe(), ownership_sender.clone());
        tasks.spawn_on(guard.map(|()| "guard"), pass_runtime);
        start_failover(
            (config, additions),
            neutron.clone(),
            ownership.subscribe(),
            metrics.clone(),
            &mut tasks,
        );
    } else {
        let watch = namespace::watch_shared(move |router| _ = namespace_sender.send(router));
        tasks.spawn_on(watch.map(|()| "namespaces"), pass_runtime);
    }
    tasks.spawn(rpc_task.map(|()| "RPC"));
    let errands = run_errands(errands, neutron.clone(), folder, is_drained, ownership_sender.clone());
    tasks.spawn(errands.map(|()| "errands"));

    let inputs = inputs::merge_with_signals([
        from_channel(chassis_events, Input::Event),
        from_channel(notices, |(router, notice)| Input::Notice(router, notice)),
        from_channel(switch_events, |event| Input::Event(Event::Switch(event))),
        from_channel(southbound_events, |event| Input::Event(Event::Southbound(event))),
        from_channel(rpc_events, |event| Input::Event(Event::Rpc(event))),
        from_channel(namespace_changes, Input::Namespace),
        from_channel(ownership_events, Input::Ownership),
        from_channel(questions, Input::Asked),
        from_channel(settings_requests, Input::AskedForSettings),
        restored,
    ])?;
    let performer =
        Performer::new(neutron, routers, pass_runtime.clone(), metrics, announce, ownership_sender);
    Ok(Started {
        tasks,
        inputs,
        performer,
        responder: Responder::new(recording.clone(), ovn_release, main_loop.details),
        recording,
        ownership,
    })
}

/// Most notices are lines of a daemon's log. The core has no use for those, so they are stored without waking
/// the main thread.
fn route_notices(
    core: UnboundedSender<(RouterId, Notice)>,
    recording: Recording,
    detailed_logging: bool,
) -> Notify {
    Arc::new(move |router, notice| {
        if let Notice::Logged(connection, line) = &notice {
            if detailed_logging {
                tracing::info!(target: LOGGER, parent: None, %router, %connection, "IKE: {line}");
            }
            recording.add_message(*connection, line);
        } else {
            let _nobody_listens = core.send((router, notice));
        }
    })
}

/// Reads the stored routers now, and gives them to the core after `RESTORE_AFTER`.
fn restored_routers(config: &Config) -> Result<Source> {
    let store = Store::new(&config.ipsec.config_base_dir);
    if !config.restore_from_disk {
        store.clear()?;
        return Ok(stream::empty().boxed());
    }
    let stored = store.load(config.restore_max_age, jiff::Timestamp::now())?;
    let events = stream::iter(stored)
        .map(|(id, router, transit)| Input::Event(Event::Restored(id, router, transit.into())));
    Ok(sleep(RESTORE_AFTER).map(|()| events).flatten_stream().boxed())
}
