//! The task that keeps a session going: chooses the broker, and paces the attempts for ever.

use std::{collections::BTreeSet, time::Duration};

use tokio::{
    sync::mpsc::UnboundedSender,
    time::{Instant, sleep},
};
use tracing::warn;

use super::{
    availability::{Availability, Outage},
    probe,
    server::{PeerHandler, Server},
    session::Session,
    settings::{Failover, Settings},
    topology::Topology,
    transport,
};
use crate::{model::RpcEvent, retry::Backoff};

/// A session that ends sooner counts as a failed attempt, so that a lasting fault cannot spin.
const STABLE: Duration = Duration::from_secs(10);

/// What the released `Settings` has no field for.
#[derive(Default)]
pub struct LinkOptions {
    /// This answers the requests of other agents.
    pub peers: Option<PeerHandler>,
    /// The link stays down for as long as the L3 agent's extension takes this host's requests.
    pub yields_to_extension: bool,
    /// The broker's certificate need not be for the name or address in `transport_url`.
    pub skips_name_check: bool,
}

pub async fn run(
    settings: Settings,
    mut availability: Availability,
    events: UnboundedSender<RpcEvent>,
    LinkOptions { peers, mut yields_to_extension, skips_name_check }: LinkOptions,
) {
    if let Err(fault) = settings.check() {
        availability.down(&Outage::Unusable(fault));
        return std::future::pending().await;
    }
    if settings.tls.as_ref().is_some_and(|tls| tls.legacy_version && tls.ca_file.is_none()) {
        warn!("ssl_version is set and ssl_ca_file is not, so RabbitMQ's certificate is not checked");
    }
    let topology = Topology::new(&settings);
    let mut server = Server::new(settings.ping).with_peers(peers);
    let mut backoff = Backoff::new(settings.retry_interval, settings.retry_interval_max);
    // Spreads the cloud's agents over the brokers.
    let mut brokers = settings.brokers.clone();
    fastrand::shuffle(&mut brokers);

    loop {
        let mut faults = BTreeSet::new();
        let mut lasted = None;
        for _ in 0..brokers.len() {
            brokers.rotate_left(1);
            let broker = &brokers[0];
            let attempt = async {
                let transport = transport::connect(&settings, broker, skips_name_check).await?;
                if yields_to_extension {
                    refuse_rival(&transport.connection, &topology).await?;
                }
                // From now on, a consumer may be this agent's own, on a connection that the broker has yet to drop.
                yields_to_extension = false;
                let session =
                    Session::open(&transport.connection, &settings, &topology, &mut server, &events);
                let session = session.await?;
                let start = Instant::now();
                let fault = session.run(broker, &mut availability).await;
                availability.down(&Outage::Lost { broker: broker.to_string(), fault: fault.text });
                Ok::<_, transport::Fault>(start.elapsed())
            };
            match attempt.await {
                Ok(duration) => {
                    lasted = Some(duration);
                    break;
                }
                Err(fault) => {
                    faults.insert(format!("{broker}: {fault}"));
                }
            }
        }
        match lasted {
            Some(duration) if duration >= STABLE => backoff.reset(),
            Some(_) => sleep(backoff.next_delay()).await,
            None => {
                availability.down(&Outage::Unreachable(faults));
                sleep(backoff.next_delay()).await;
            }
        }
        if settings.failover == Failover::Shuffle {
            fastrand::shuffle(&mut brokers);
        }
    }
}

async fn refuse_rival(connection: &lapin::Connection, topology: &Topology) -> Result<(), transport::Fault> {
    let queue = &topology.requests[1].name;
    match probe::consumers(connection, queue).await {
        None | Some(0) => Ok(()),
        Some(_) => Err(transport::Fault::new(format!(
            "another program takes this host's VPN requests from {queue}, and two owners would fight; stop the \
             L3 agent that still has the vpnaas extension loaded"
        ))),
    }
}
