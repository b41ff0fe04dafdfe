//! `support-bundle`: the evidence for a ticket, in one archive.
//!
//! It copies none of the daemons' files and no SA's keys. Each part is made from views that cannot hold a secret.

mod scope;

use std::{collections::BTreeSet, io::Write, path::Path};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use serde_json::{Map, Value};

use self::scope::Foreign;
use super::{
    chassis::{Chassis, open_namespace},
    diagnose::diagnose,
    matching::only_connection,
    output::{self, remark},
    past,
};
use crate::{
    config::{self, Config},
    history::Reader,
    model::{Description, RouterId},
    namespace::Namespace,
    observe::{self, NO_ROUTER, Overview, json},
    storage,
};

const FOLDER: &str = "neutron-vpn-bundle";
const HISTORY: SignedDuration = SignedDuration::from_hours(31 * 24);
const MAX_EVENTS: usize = 20_000;
const AGENT_LOG_BYTES: u64 = 4 << 20;

struct Bundle {
    archive: tar::Builder<GzEncoder<Box<dyn Write>>>,
    foreign: Foreign,
    /// Each line names a part that could not be had, and why.
    missing: String,
    now: Timestamp,
}

/// A part that cannot be had is named in the bundle, since a broken chassis is what it is for.
pub async fn support_bundle(chassis: &Chassis<'_>, word: Option<&str>, path: &Path) -> Result<String> {
    let overview = chassis.overview().await;
    let target = match word {
        Some(word) => {
            Some(only_connection(chassis.find_present_or_past(overview.as_ref().ok(), word).await?, word)?)
        }
        None => None,
    };
    let archive = tar::Builder::new(GzEncoder::new(output::create(path)?, Compression::default()));
    let mut bundle =
        Bundle { archive, foreign: Foreign::default(), missing: String::new(), now: Timestamp::now() };
    let write = async move {
        bundle.fill(chassis, overview, target.as_ref()).await?;
        let missing = std::mem::take(&mut bundle.missing);
        if !missing.is_empty() {
            remark(&format!("The bundle lacks:\n{}", missing.trim_end()));
            bundle.add("missing.txt", Ok(missing))?;
        }
        anyhow::Ok(bundle.archive.into_inner()?.finish()?.flush()?)
    };
    write.await.with_context(|| format!("cannot write {}", path.display()))?;
    Ok(if path == Path::new("-") { String::new() } else { format!("Wrote {}.\n", path.display()) })
}

impl Bundle {
    /// Only a failure to write is an error.
    fn add(&mut self, name: &str, contents: Result<String>) -> Result<()> {
        let text = match contents {
            Ok(text) if self.foreign.is_empty() => text,
            Ok(text) => self.foreign.mask(&text),
            Err(error) => {
                self.missing += &format!("{name}: {error:#}\n");
                return Ok(());
            }
        };
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(self.now.as_second().unsigned_abs());
        Ok(self.archive.append_data(&mut header, format!("{FOLDER}/{name}"), text.as_bytes())?)
    }

    async fn fill(
        &mut self,
        chassis: &Chassis<'_>,
        mut overview: Result<Overview>,
        target: Option<&Description>,
    ) -> Result<()> {
        let mut routers = BTreeSet::from_iter(Namespace::list().unwrap_or_default());
        // Of the L3 agent's namespaces, only those with a daemon's folder concern IPsec.
        routers.extend(storage::list::<RouterId>(chassis.folder).unwrap_or_default());
        if let Some(target) = target {
            // Without the agent's word, nothing tells whose the rest of the namespace is.
            routers.retain(|&router| router == target.router && overview.is_ok());
            if let Ok(overview) = &mut overview {
                self.narrow(overview, target);
                let diagnosis = diagnose(chassis, overview, target).await;
                self.add("diagnosis.txt", diagnosis.map(|diagnosis| diagnosis.show(false)))?;
            }
        }
        self.add("versions.txt", Ok(versions(overview.as_ref().ok(), self.now)))?;
        self.add("configuration.json", configuration(chassis, target.is_some()))?;
        self.add("agent.log", agent_log(chassis, target))?;
        let has_agent = overview.is_ok();
        let present = overview.as_ref().map(Overview::descriptions).unwrap_or_default();
        if let Ok(overview) = &overview {
            self.add("status.txt", Ok(observe::show_overview(overview, self.now, false, NO_ROUTER)))?;
        }
        self.add("status.json", overview.and_then(|overview| Ok(overview.json()?)))?;

        let past = self.add_history(chassis, target)?;
        for id in BTreeSet::from_iter(present.iter().chain(&past).map(|each| each.id)) {
            let messages = past::messages(chassis, id, has_agent).await;
            self.add(&format!("logs/{id}.txt"), messages.map(|messages| observe::show_messages(&messages)))?;
        }
        for router in routers {
            self.add_namespace(router).await?;
        }
        Ok(())
    }

    fn narrow(&mut self, overview: &mut Overview, target: &Description) {
        self.foreign = Foreign::to(target, overview);
        overview.retain(|connection| connection.id == target.id);
        overview.details.standby_routers.clear();
        overview.snapshot.unlisted_routers.clear();
        if !self.foreign.is_empty() {
            overview.details.strangers.clear();
        }
    }

    /// Returns the connections that it covers.
    fn add_history(
        &mut self,
        chassis: &Chassis<'_>,
        target: Option<&Description>,
    ) -> Result<Vec<Description>> {
        let read = || {
            let reader = Reader::open(chassis.folder)?.context("nothing has been recorded")?;
            let connections =
                target.map_or_else(|| reader.connections(), |target| Ok(vec![target.clone()]))?;
            reader.report(connections, self.now - HISTORY, MAX_EVENTS, self.now)
        };
        let report = match read() {
            Ok(report) => report,
            Err(error) => return self.add("history.json", Err(error)).map(|()| Vec::new()),
        };
        self.add("history.json", json::pretty(&report).map_err(Into::into))?;
        self.add("history.txt", Ok(observe::show_history(&report, &TimeZone::UTC, false)))?;
        Ok(report.connections.into_iter().map(|summary| summary.description).collect())
    }

    async fn add_namespace(&mut self, router: RouterId) -> Result<()> {
        let namespace = match open_namespace(router) {
            Ok(namespace) => namespace,
            Err(error) => return self.add(&format!("routers/{router}"), Err(error)),
        };
        let parts = [
            ("routes.txt", namespace.show_network().await),
            ("rules.nft", namespace.show_firewall().await),
            ("policies.txt", namespace.show_policies().await),
            ("sas.json", namespace.kernel_sas().await.and_then(|sas| Ok(json::pretty(&sas)?))),
        ];
        parts
            .into_iter()
            .try_for_each(|(name, contents)| self.add(&format!("routers/{router}/{name}"), contents))
    }
}

fn versions(overview: Option<&Overview>, now: Timestamp) -> String {
    let mut text = format!("made at {now:.0}\nthis command {}\n", env!("CARGO_PKG_VERSION"));
    text.extend(overview.map(|overview| format!("running agent {}\n", overview.snapshot.version)));
    let routers = overview.into_iter().flat_map(|overview| {
        overview.snapshot.routers.iter().filter_map(|router| overview.daemon_of(router.id))
    });
    text.extend(BTreeSet::from_iter(
        routers.map(|daemon| format!("{} {}\n", daemon.program, daemon.version)),
    ));
    text.extend(
        ["/proc/version", "/etc/os-release"].map(|path| std::fs::read_to_string(path).unwrap_or_default()),
    );
    text
}

fn configuration(chassis: &Chassis<'_>, is_for_one_connection: bool) -> Result<String> {
    let mut values: Map<String, Value> =
        serde_json::from_str(&config::check(chassis.arguments, true, false)?)?;
    if is_for_one_connection {
        // This option names peers and connections, and a warning or an error may quote it.
        values.retain(|key, _| key != "vpnagent.workarounds" && !key.starts_with("check."));
    }
    Ok(json::pretty(&values)?)
}

fn agent_log(chassis: &Chassis<'_>, target: Option<&Description>) -> Result<String> {
    let file = Config::load(chassis.arguments)?
        .logging
        .file
        .context("the agent logs to no file; see its journal or its container's output")?;
    let tail = storage::tail_of(&file.path, AGENT_LOG_BYTES)
        .with_context(|| format!("cannot read {}", file.path.display()))?;
    let Some(target) = target else { return Ok(tail) };
    let (router, id) = (target.router.to_string(), target.id.to_string());
    let is_own = |line: &&str| line.contains(&id) || (line.contains(&router) && !line.contains("connection"));
    Ok(tail.split_inclusive('\n').filter(is_own).collect())
}
