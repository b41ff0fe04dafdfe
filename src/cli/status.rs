//! `status`.

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::sleep;

use super::{
    chassis::{Chassis, present_matches},
    grammar::StatusOptions,
    output::{is_coloured, print},
};
use crate::{
    model::RouterId,
    observe::{self, NO_ROUTER},
};

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// A watch outlasts a restart of the agent, and shows the error meanwhile.
pub async fn status(chassis: &Chassis<'_>, options: &StatusOptions) -> Result<String> {
    let mut text = once(chassis, options).await?;
    if !options.watch {
        return Ok(text);
    }
    let between = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    while print(&format!("{between}{text}\n")) {
        sleep(WATCH_INTERVAL).await;
        text = match once(chassis, options).await {
            Ok(text) => text,
            Err(error) if options.json => {
                observe::json::pretty(&serde_json::json!({"error": format!("{error:#}")}))?
            }
            Err(error) => format!("{error:#}\n"),
        };
    }
    Ok(String::new())
}

async fn once(chassis: &Chassis<'_>, options: &StatusOptions) -> Result<String> {
    let mut overview = chassis.overview().await?;
    if let Some(word) = options.word.as_deref().filter(|word| !word.is_empty()) {
        let mut ids: BTreeSet<_> = present_matches(&overview, word).iter().map(|each| each.id).collect();
        let is_meant = |id: &RouterId| id.to_string().starts_with(word);
        let of_routers = overview.connections().filter(|(router, _)| is_meant(&router.id));
        ids.extend(of_routers.map(|(_, connection)| connection.id));
        overview.retain(|connection| ids.contains(&connection.id));
        let (unlisted, standbys) =
            (&mut overview.snapshot.unlisted_routers, &mut overview.details.standby_routers);
        unlisted.retain(is_meant);
        standbys.retain(is_meant);
        if ids.is_empty() && unlisted.is_empty() && standbys.is_empty() {
            return Err(chassis.not_here(word).await);
        }
    }
    if options.down {
        overview.retain(|connection| connection.reason.is_some());
        overview.details.standby_routers.clear();
    }
    if options.json {
        return Ok(overview.json()?);
    }
    let if_empty = if options.down { "No connection is down." } else { NO_ROUTER };
    Ok(observe::show_overview(&overview, Timestamp::now(), is_coloured(), if_empty))
}
