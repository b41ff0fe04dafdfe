//! The state of OVN's BFD sessions with other chassis, from the local Open vSwitch database.

use std::{collections::BTreeMap, convert::Infallible};

use tokio::sync::watch;

use super::{
    dialer::Dialer,
    error::Error,
    replica::{Interest, Replica},
    session::{Event, Session, Target},
    settings::SwitchSettings,
    transport::TlsLoader,
};

/// Keeps `sessions` current for ever: for each chassis, whether any session with it is up.
pub async fn watch_sessions(settings: SwitchSettings, sessions: watch::Sender<BTreeMap<String, bool>>) {
    let SwitchSettings { remotes, tls, timeout, probe_interval, retry_cap, .. } = settings;
    let interests = vec![
        Interest { table: "Port", columns: &["name", "external_ids"], named: None },
        Interest { table: "Interface", columns: &["name", "bfd_status"], named: None },
    ];
    let target =
        Target { database: "Open_vSwitch", interests, tls: TlsLoader::new(tls), timeout, probe_interval };
    let mut dialer = Dialer::new("the local BFD sessions", remotes, retry_cap, target);
    loop {
        let (mut session, replica) = dialer.connect(drop).await;
        let Err(error) = follow(&mut session, replica, &sessions).await;
        sessions.send_replace(BTreeMap::new());
        dialer.lost(session, &error);
    }
}

async fn follow(
    session: &mut Session,
    mut replica: Replica,
    sessions: &watch::Sender<BTreeMap<String, bool>>,
) -> Result<Infallible, Error> {
    loop {
        let now = read(&replica);
        if *sessions.borrow() != now {
            sessions.send_replace(now);
        }
        if let Event::Update(update) = session.next().await? {
            replica.apply(&update)?;
        }
    }
}

fn read(replica: &Replica) -> BTreeMap<String, bool> {
    let mut sessions = BTreeMap::new();
    for port in replica.rows("Port") {
        let state =
            replica.named("Interface", port.text("name")).and_then(|row| row.entry("bfd_status", "state"));
        // The chassis's name is followed by `@` and the tunnel's addresses, except in the oldest versions.
        if let Some((id, state)) = port.external_id("ovn-chassis-id").zip(state) {
            let chassis = id.rsplit_once('@').map_or(id, |(chassis, _)| chassis);
            *sessions.entry(chassis.to_owned()).or_default() |= state == "up";
        }
    }
    sessions
}
