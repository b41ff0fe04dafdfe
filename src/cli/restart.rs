//! `restart-daemons`: replaces the routers' IPsec daemons, one at a time.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use tokio::time::sleep;

use super::{chassis::Chassis, grammar::Restart, matching::only_router, output::print};
use crate::{
    logging::escape,
    model::{ConnectionId, RouterId, Successor, snapshot::ConnectionState},
    observe::{self, Answer, Overview, ask_overview as overview, refusal},
};

const POLL: Duration = Duration::from_millis(300);

/// Prints its progress, and returns the last line.
pub async fn restart_daemons(chassis: &Chassis<'_>, request: &Restart) -> Result<String> {
    let routers = choose(chassis, request).await?;
    for (n, &router) in routers.iter().enumerate() {
        let left = routers.len() - n - 1;
        let outcome = restart(chassis.folder, router, Duration::from_secs(request.timeout))
            .await
            .with_context(|| format!("stopped at router {router}, with {left} more to do"))?;
        // A closed pipe must not end the work half done.
        print(&format!("[{}/{}] Router {router}: {outcome}\n", n + 1, routers.len()));
    }
    Ok(format!("Routers done: {}.\n", routers.len()))
}

async fn choose(chassis: &Chassis<'_>, request: &Restart) -> Result<Vec<RouterId>> {
    let overview = chassis.overview().await?;
    let mut routers: Vec<_> = overview.snapshot.routers.iter().map(|router| router.id).collect();
    if let Some(word) = &request.router {
        routers.retain(|id| id.to_string() == *word);
        if routers.is_empty() {
            routers = vec![only_router(&chassis.find_all(&overview, word).await?, word)?];
        }
    }
    routers.retain(|&id| overview.daemon_of(id).is_some_and(|daemon| daemon.stale || !request.stale));
    Ok(routers)
}

fn connections(overview: &Overview, id: RouterId) -> impl Iterator<Item = &ConnectionState> {
    overview.connections().filter(move |(router, _)| router.id == id).map(|(_, connection)| connection)
}

/// Returns what came of it.
async fn restart(directory: &Path, router: RouterId, timeout: Duration) -> Result<String> {
    let (before, began) = (overview(directory).await?, Instant::now());
    let Some(old) = before.daemon_of(router) else { return Ok("it no longer has a daemon here".into()) };
    let were_up: Vec<_> =
        connections(&before, router).filter(|each| each.tunnel.is_some()).map(|each| each.id).collect();
    match observe::ask_restart(directory, router).await? {
        Answer::Text(_) => {}
        other => return Err(refusal(other)),
    }
    loop {
        sleep(POLL).await;
        let now = overview(directory).await?;
        let lack = match now.daemon_of(router).filter(|new| new.pid != old.pid) {
            None => "no new daemon answers".into(),
            Some(new) => match first_not_back(&now, router, &were_up) {
                Some(lack) => lack,
                None => {
                    let (from, to, count) = (&old.version, &new.version, were_up.len());
                    let seconds = began.elapsed().as_secs_f64();
                    return Ok(format!(
                        "{} {from} to {to} in {seconds:.1} s; connections up: {count}",
                        new.program
                    ));
                }
            },
        };
        if began.elapsed() > timeout {
            bail!("after {} s, {}", timeout.as_secs(), escape(&lack));
        }
    }
}

/// A connection that only the peer can negotiate is back if its inherited SA carries it.
fn first_not_back(overview: &Overview, router: RouterId, were_up: &[ConnectionId]) -> Option<String> {
    connections(overview, router).filter(|each| were_up.contains(&each.id)).find_map(|connection| {
        let id = connection.id;
        if connection.tunnel.is_none() {
            Some(format!(
                "connection {id} is down: {}",
                connection.reason.map_or("connecting", |why| why.as_str())
            ))
        } else {
            let is_pending = overview.successor_of(id) == Some(Successor::Negotiating);
            is_pending.then(|| format!("connection {id} has only its inherited SA; `logs {id}` says why"))
        }
    })
}
