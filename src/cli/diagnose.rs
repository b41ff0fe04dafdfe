//! `diagnose`: gathers the facts, from the agent, the history and the router's namespace.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};

use super::chassis::Chassis;
use crate::{
    diagnosis::{self, Diagnosis, Facts},
    history::{Event, Reader},
    model::{ChangeKind, Description, RouterId, is_any_peer},
    namespace::Namespace,
    observe::Overview,
    runtime::host,
};

/// More events than this in an hour would not change the diagnosis.
const MAX_EVENTS: usize = 1000;

/// Commands enter a namespace by themselves, so the agent spends nothing on them.
pub fn open_namespace(router: RouterId) -> Result<Namespace> {
    host::check_capabilities()?;
    Namespace::open(router)?.with_context(|| format!("router {router} has no namespace here"))
}

pub async fn diagnose(chassis: &Chassis<'_>, overview: &Overview, target: &Description) -> Result<Diagnosis> {
    let (router, connection) = overview
        .connections()
        .find(|(_, each)| each.id == target.id)
        .context("the connection is not on this chassis")?;
    let details =
        overview.details_of(target.id).context("the running agent is too old to be asked; restart it")?;
    let peer = details.real_peer().or(details.peer_address).filter(|&peer| !is_any_peer(peer));
    let (now, words) = (Timestamp::now(), |error| format!("{error:#}"));
    let (path, kernel_sas) = match open_namespace(router.id).map_err(words) {
        Ok(namespace) => {
            let path = namespace.try_path(peer, details.mtu.map_or(u32::MAX, u32::from)).await;
            (path.map_err(words), namespace.kernel_sas().await.map_err(words))
        }
        Err(why) => (Err(why.clone()), Err(why)),
    };
    // Without a history there is less to go by, and `status` says why there is none.
    let drops = recent_drops(chassis, target, now).unwrap_or_default();
    Ok(diagnosis::diagnose(&Facts { overview, router, connection, details, path, kernel_sas, drops, now }))
}

fn recent_drops(chassis: &Chassis<'_>, target: &Description, now: Timestamp) -> Option<Vec<Event>> {
    let reader = Reader::open(chassis.folder).ok()??;
    let report =
        reader.report(vec![target.clone()], now - SignedDuration::from_hours(1), MAX_EVENTS, now).ok()?;
    Some(report.events.into_iter().filter(|event| event.kind == ChangeKind::Drop).collect())
}
