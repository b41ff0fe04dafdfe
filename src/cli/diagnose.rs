//! `diagnose`: gathers the facts, from the agent, the history and the router's namespace.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use tokio::time::sleep;

use super::{
    chassis::{Chassis, open_namespace},
    output::is_coloured,
};
use crate::{
    diagnosis::{self, Diagnosis, Facts},
    history::{Event, Reader},
    model::{ChangeKind, Description, is_any_peer},
    observe::{Overview, json},
};

/// More events than this in an hour would not change the diagnosis.
const MAX_EVENTS: usize = 1000;
/// The agent's word on the SAs can be up to a second old.
const REFRESH: Duration = Duration::from_millis(1050);

pub async fn run(chassis: &Chassis<'_>, word: &str, as_json: bool) -> Result<String> {
    let mut overview = chassis.overview().await?;
    let target = chassis.find(&overview, word).await?;
    if lacks_times(&overview, &target) {
        sleep(REFRESH).await;
        overview = chassis.overview().await?;
    }
    let diagnosis = diagnose(chassis, &overview, &target).await?;
    Ok(if as_json { json::pretty(&diagnosis)? } else { diagnosis.show(is_coloured()) })
}

/// Whether the kernel has counted packets of which the SAs do not tell, as when a ping has only just passed.
fn lacks_times(overview: &Overview, target: &Description) -> bool {
    let totals = overview.totals_of(target.router, target.id).unwrap_or_default();
    let sas = overview.details_of(target.id).map_or(&[][..], |details| &details.sas);
    let lacks_in = totals.packets_in > 0 && sas.iter().all(|sa| sa.last_packet_in.is_none());
    let lacks_out = totals.packets_out > 0 && sas.iter().all(|sa| sa.last_packet_out.is_none());
    !sas.is_empty() && (lacks_in || lacks_out)
}

pub async fn diagnose(chassis: &Chassis<'_>, overview: &Overview, target: &Description) -> Result<Diagnosis> {
    let (router, connection) = overview
        .connections()
        .find(|(_, each)| each.id == target.id)
        .context("the connection is not on this chassis")?;
    let details =
        overview.details_of(target.id).context("the running agent is too old to be asked; restart it")?;
    let peer = details.known_peer().filter(|&peer| !is_any_peer(peer));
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
