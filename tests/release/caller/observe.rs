//! The control socket, its views and the metrics.

use std::{collections::BTreeSet, fmt::Debug, net::SocketAddr, path::Path, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use neutron_ovn_vpn_agent::{
    model::{ConnectionId, Tunnel, snapshot::Snapshot},
    observe::{self, Answer, Asked, Logs, Metrics, Question},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{mpsc::UnboundedSender, oneshot};

use super::{any, awaits};

structs! {
    Asked { question: Question, reply: oneshot::Sender<Answer> }
}

enums! {
    Question {
        Status, Health, Logs(ConnectionId), Reset(ConnectionId), PeerConfig { id: ConnectionId, swanctl_only: bool },
    }
    Answer { Status(Box<Snapshot>), Health { problem: Option<String> }, Text(String), Refused(String) }
}

functions! {
    Logs::add(&mut Logs, ConnectionId, &str) -> ();
    Logs::retain(&mut Logs, &BTreeSet<ConnectionId>) -> ();
    Logs::show(&Logs, ConnectionId) -> String;
    Metrics::passed(&Metrics, &str, Duration, bool) -> ();
    Metrics::called(&Metrics, &str, Duration, bool) -> ();
    Metrics::encode(&Metrics, &Snapshot, Timestamp) -> String;
    observe::peer_config(ConnectionId, &Tunnel, bool) -> String;
    observe::show_status(&Snapshot, Timestamp, bool) -> String;
}

async_functions! {
    observe::ask(&Path, Question) -> Result<Answer>;
}

// Each of these two gives a server to spawn.
const _: fn(&Path, SocketAddr, UnboundedSender<Asked>) = |directory, address, main_loop| {
    tokio::spawn(observe::listen(directory, main_loop.clone()).unwrap());
    awaits::<Result<()>>(async {
        tokio::spawn(observe::serve_metrics(address, any::<Metrics>(), main_loop).await?);
        Ok(())
    });
};

traits! {
    [Send + Sync] for Answer, Asked, Logs, Metrics, Question;
    [Debug + Serialize + DeserializeOwned] for Answer, Question;
    [Copy] for Question;
    [Clone] for Metrics;
    [Default] for Logs, Metrics;
}
