//! Registers the agent in the Southbound database and answers Neutron's `nb_cfg` bumps.
//!
//! It waits on nothing but that database: were it to wait on RPC, a broker outage would make every
//! agent look dead and fail over every router.

mod state;

use std::{convert::Infallible, future::pending, sync::Arc};

use tokio::{
    sync::{Notify, mpsc::UnboundedSender, watch},
    time::{Instant, sleep_until},
};

use crate::{
    model::{OvnRelease, SouthboundEvent},
    ovsdb::{
        Error, SouthboundSettings,
        southbound::{DRAINED, Link, LinkEvent, Southbound},
    },
};
use state::{SPREAD, State};

/// Runs the heartbeat for ever, and logs its outages. It connects once `chassis` has a name.
/// `announce` asks for a write that Neutron will notice.
pub async fn run(
    settings: SouthboundSettings,
    chassis: watch::Receiver<Option<String>>,
    announce: Arc<Notify>,
    events: UnboundedSender<SouthboundEvent>,
) {
    let (is_drained, ovn_release) = (watch::channel(false).1, watch::Sender::default());
    run_unless_drained(settings, chassis, announce, events, is_drained, ovn_release).await
}

/// Does as `run`. While the chassis is drained, it writes `DRAINED` in place of `nb_cfg`, and so answers no bump.
/// It keeps `ovn_release` at what the database last said.
pub(crate) async fn run_unless_drained(
    settings: SouthboundSettings,
    mut chassis: watch::Receiver<Option<String>>,
    announce: Arc<Notify>,
    events: UnboundedSender<SouthboundEvent>,
    mut is_drained: watch::Receiver<bool>,
    ovn_release: watch::Sender<Option<OvnRelease>>,
) {
    let send_event = move |event| {
        let _nobody_listens = events.send(event);
    };
    let mut name = next_name(&mut chassis, None).await;
    loop {
        name = tokio::select! {
            never = run_for_chassis(&name, &settings, &announce, &mut is_drained, &ovn_release, &send_event) => {
                match never {}
            }
            renamed = next_name(&mut chassis, Some(&name)) => renamed,
        };
        send_event(SouthboundEvent::Unregistered);
    }
}

async fn next_name(chassis: &mut watch::Receiver<Option<String>>, old: Option<&str>) -> String {
    let renamed = chassis.wait_for(|name| name.is_some() && name.as_deref() != old);
    match renamed.await.ok().and_then(|name| name.clone()) {
        Some(name) => name,
        None => pending().await,
    }
}

async fn run_for_chassis(
    chassis: &str,
    settings: &SouthboundSettings,
    announce: &Notify,
    is_drained: &mut watch::Receiver<bool>,
    ovn_release: &watch::Sender<Option<OvnRelease>>,
    send_event: &impl Fn(SouthboundEvent),
) -> Infallible {
    let mut southbound = Southbound::new(settings, chassis);
    let mut state = State::new(chassis);
    loop {
        let mut link = southbound.connect(|cause| send_event(SouthboundEvent::Disconnected(cause))).await;
        let Err(error) = serve(&mut link, &mut state, announce, is_drained, ovn_release, send_event).await;
        state.disconnected();
        send_event(SouthboundEvent::Disconnected(southbound.lost(link, &error)));
    }
}

async fn serve(
    link: &mut Link,
    state: &mut State,
    announce: &Notify,
    is_drained: &mut watch::Receiver<bool>,
    ovn_release: &watch::Sender<Option<OvnRelease>>,
    send_event: &impl Fn(SouthboundEvent),
) -> Result<Infallible, Error> {
    loop {
        ovn_release.send_replace(link.ovn_release());
        let mut rows = link.rows();
        if *is_drained.borrow_and_update() {
            rows.nb_cfg = DRAINED;
        }
        let step = state.step(&rows, Instant::now(), SPREAD.mul_f64(fastrand::f64()));
        step.events.into_iter().for_each(send_event);
        if let Some(write) = step.write {
            link.write(&write);
        }
        tokio::select! {
            event = link.next() => match event? {
                LinkEvent::Written(applied) => state.written(applied),
                LinkEvent::RowsChanged => {}
            },
            () = announce.notified() => state.announce(),
            Ok(()) = is_drained.changed() => state.announce(),
            () = sleep_until(step.wake.unwrap_or_else(Instant::now)), if step.wake.is_some() => {}
        }
    }
}
