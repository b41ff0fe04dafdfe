//! Connects the tasks that move and fence routers to the core, to RabbitMQ and to the control socket.

use std::{path::PathBuf, sync::Arc};

use futures::FutureExt;
use tokio::{
    sync::{
        mpsc::{UnboundedReceiver, UnboundedSender},
        watch,
    },
    task::{JoinSet, spawn_blocking},
};
use tracing::{error, info};

use super::LOGGER;
use crate::{
    api::Api,
    config::{Additions, Config},
    failover::{Mover, Peers, Survivor, drained},
    model::{Ownership, OwnershipEvent, PeerAnswer, PeerRequest},
    observe::{Answer, Errand, ErrandRequest, Metrics},
    ovsdb,
    rpc::{Neutron, PeerHandler},
};

impl Peers for Neutron {
    async fn ask(&self, host: &str, request: PeerRequest) -> PeerAnswer {
        self.ask_agent(host, request).await
    }
}

/// Answers other agents at once, from what the core last said.
pub fn peer_handler(
    ownership: watch::Receiver<Ownership>,
    events: UnboundedSender<OwnershipEvent>,
) -> PeerHandler {
    Arc::new(move |request| {
        let _nobody_listens = events.send(OwnershipEvent::Asked(request));
        ownership.borrow().has_done(request)
    })
}

/// Does for the commands what only the running agent can. It runs for ever.
pub async fn run_errands(
    mut errands: UnboundedReceiver<ErrandRequest>,
    neutron: Neutron,
    folder: PathBuf,
    is_drained: watch::Sender<bool>,
    events: UnboundedSender<OwnershipEvent>,
) {
    while let Some((errand, reply)) = errands.recv().await {
        match errand {
            Errand::AskAgent { host, request } => {
                let neutron = neutron.clone();
                tokio::spawn(async move {
                    reply.send(Answer::Text(neutron.ask(&host, request).await.to_string()))
                });
            }
            Errand::ReadDrainedMark => {
                let folder = folder.clone();
                let Ok(is_set) = spawn_blocking(move || drained::is_set(&folder)).await else { continue };
                if is_drained.send_replace(is_set) != is_set {
                    info!(target: LOGGER, "this chassis is {}", if is_set { "drained" } else { "no longer drained" });
                }
                let _nobody_listens = events.send(OwnershipEvent::Drained(is_set));
                let _nobody_waits = reply.send(Answer::Text(String::new()));
            }
        }
    }
}

/// Faulty credentials are logged, and cost only the failover.
pub fn start_failover(
    (config, additions): (&Config, &Additions),
    neutron: Neutron,
    ownership: watch::Receiver<Ownership>,
    metrics: Metrics,
    tasks: &mut JoinSet<&'static str>,
) {
    let credentials = match additions.usable_credentials() {
        Ok(Some(credentials)) => credentials,
        Ok(None) => return,
        Err(fault) => return error!(target: LOGGER, "cannot use Neutron's API: {fault}"),
    };
    let api = Api::new(credentials.clone());
    tokio::spawn(async move {
        if let Err(error) = api.check().await {
            error!(target: LOGGER, "cannot use Neutron's API: {error:#}");
        }
    });
    if additions.automatic_failover {
        let (sender, sessions) = watch::channel(Default::default());
        tasks.spawn(ovsdb::watch_sessions(config.switch.clone(), sender).map(|()| "BFD"));
        let mover = Mover { scheduler: Api::new(credentials.clone()), peers: neutron };
        let survivor = Survivor { mover, host: config.host.clone(), ownership, sessions, metrics };
        tasks.spawn(survivor.run().map(|()| "failover"));
    }
}
