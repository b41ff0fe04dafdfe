//! `drain`, `undrain`, `move` and `rebalance`.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use tokio::time::sleep;

use super::{
    chassis::present_matches,
    grammar::{MoveOptions, Relocation},
    matching::{matching, only_router},
    output::print,
};
use crate::{
    api::{Api, Scheduler, VpnAgent},
    config::{self, Arguments, Config},
    failover::{
        Mover, Peers, drained,
        placement::{self, Loads},
    },
    logging::escape,
    model::{PeerAnswer, PeerRequest, Profile, RouterId},
    observe::{self, Answer, Errand},
};

/// Neutron hears of a drained agent within this time.
const MARK_TIMEOUT: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(200);

/// The agent on this chassis, which passes requests on to the others. It is known by its folder.
struct LocalAgent(PathBuf);

impl Peers for LocalAgent {
    async fn ask(&self, host: &str, request: PeerRequest) -> PeerAnswer {
        match observe::send_errand(&self.0, Errand::AskAgent { host: host.into(), request }).await {
            Ok(Answer::Text(word)) => word.parse().unwrap_or(PeerAnswer::Unknown),
            _ => PeerAnswer::Unknown,
        }
    }
}

impl LocalAgent {
    /// Returns false if no agent runs here, in which case the next one will find the mark.
    async fn set_drained(&self, is_drained: bool) -> Result<bool> {
        drained::set(&self.0, is_drained)?;
        match observe::send_errand(&self.0, Errand::ReadDrainedMark).await {
            Ok(Answer::Refused(why)) => bail!(escape(&why)),
            answer => Ok(answer.is_ok()),
        }
    }
}

fn load_for_ovn(arguments: &Arguments) -> Result<Config> {
    let (config, additions) = Config::load_with_additions(arguments)?;
    ensure!(
        additions.profile == Profile::Ovn,
        "this command is for OVN: here the L3 agent has the routers, and the tunnels follow them; move one with \
         `openstack network agent remove router --l3` and `add router --l3`"
    );
    Ok(config)
}

pub async fn undrain(arguments: &Arguments) -> Result<String> {
    let config = load_for_ovn(arguments)?;
    LocalAgent(config.ipsec.config_base_dir).set_drained(false).await?;
    Ok(format!("{} can be given routers again. None comes back by itself; see `rebalance`.\n", config.host))
}

/// Prints its progress, and returns the last line.
pub async fn relocate(arguments: &Arguments, request: &Relocation) -> Result<String> {
    let MoveOptions { dry_run, os_cloud, .. } = request.options();
    let config = load_for_ovn(arguments)?;
    let scheduler = Api::new(config::credentials::of_command(arguments, os_cloud.as_deref())?);
    scheduler.check().await?;
    let agents = scheduler.agents().await?;
    let mover = Mover { scheduler, peers: LocalAgent(config.ipsec.config_base_dir) };
    let cloud = Cloud { mover, agents, is_dry_run: *dry_run };
    match request {
        Relocation::Drain { to, .. } => cloud.drain(&config.host, to.as_deref()).await,
        Relocation::Move { router, to, .. } => {
            let router = cloud.find_router(router).await?;
            cloud.carry_out(&[(router, cloud.target(to)?.host.clone())]).await
        }
        Relocation::Rebalance { .. } => {
            cloud.carry_out(&placement::rebalance(cloud.loads(|_| true).await?)).await
        }
    }
}

struct Cloud {
    mover: Mover<Api, LocalAgent>,
    agents: Vec<VpnAgent>,
    is_dry_run: bool,
}

impl Cloud {
    fn agent(&self, host: &str) -> Result<&VpnAgent> {
        let on_host = self.agents.iter().filter(|agent| agent.host == host);
        on_host
            .max_by_key(|agent| agent.alive)
            .with_context(|| format!("Neutron knows no VPN agent on {host:?}"))
    }

    fn target(&self, host: &str) -> Result<&VpnAgent> {
        let agent = self.agent(host)?;
        ensure!(agent.alive, "the agent on {host:?} is dead or drained");
        Ok(agent)
    }

    /// Neutron's API finds a connection only by a whole name or id, so the local agent is asked for the start of one.
    async fn find_router(&self, word: &str) -> Result<RouterId> {
        let scheduler = &self.mover.scheduler;
        let all = try_join_all(self.agents.iter().map(|agent| scheduler.routers_of(agent))).await?;
        let is_meant = |id: &RouterId| !word.is_empty() && id.to_string().starts_with(word);
        let mut candidates = BTreeSet::from_iter(all.into_iter().flatten().filter(is_meant));
        if let Some(id) = word.parse().ok().filter(|id| candidates.contains(id)) {
            return Ok(id);
        }
        let found = matching(scheduler.find_connections(word).await?, word, |_| None);
        if !found.is_empty() {
            return only_router(&found, word);
        }
        if let Ok(overview) = observe::ask_overview(&self.mover.peers.0).await {
            candidates.extend(present_matches(&overview, word).iter().map(|each| each.router));
        }
        match Vec::from_iter(candidates)[..] {
            // A router that has no connection may have no owner either.
            [] => word.parse().ok().with_context(|| format!("no VPN agent has a router {word:?}")),
            [id] => Ok(id),
            ref several => bail!("several routers match {word:?}: {}", observe::units::list(several)),
        }
    }

    /// Neutron counts an agent as alive for over a minute after its death, so each is asked too.
    async fn loads(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Loads> {
        let mut loads = Loads::new();
        for agent in self.agents.iter().filter(|agent| agent.alive && is_wanted(&agent.host)) {
            if self.mover.peers.ask(&agent.host, PeerRequest::Ping).await != PeerAnswer::Silent {
                loads.insert(agent.host.clone(), self.mover.scheduler.routers_of(agent).await?);
            }
        }
        Ok(loads)
    }

    /// The mark comes last, because a drained agent hears of no edit to the routers that it still has.
    async fn drain(&self, host: &str, to: Option<&str>) -> Result<String> {
        ensure!(to != Some(host), "--to names this chassis");
        to.map(|to| self.target(to)).transpose()?;
        let unsafe_to_reboot = || format!("{host} is not safe to reboot");
        let summary = self.empty(host, to).await.with_context(unsafe_to_reboot)?;
        if self.is_dry_run {
            return Ok(summary);
        }
        if self.mover.peers.set_drained(true).await? {
            self.await_mark(host).await.with_context(unsafe_to_reboot)?;
        }
        // The scheduler may have given it more meanwhile.
        self.empty(host, to).await.with_context(unsafe_to_reboot)?;
        Ok(format!("{host} is drained, and safe to reboot. It gets no router until `undrain`.\n"))
    }

    /// An interrupted run may have left a router with its ports here and its owner elsewhere, or with no owner.
    async fn empty(&self, host: &str, to: Option<&str>) -> Result<String> {
        let (own, scheduler) = (self.agent(host)?, &self.mover.scheduler);
        let mut routers = scheduler.routers_of(own).await?;
        let mut moves = Vec::new();
        for router in scheduler.routers_with_ports_on(host).await? {
            match scheduler.owner(router).await? {
                Some(owner) if owner.id == own.id => {}
                Some(owner) => moves.push((router, owner.host)),
                None => routers.push(router),
            }
        }
        let loads = self.loads(|other| other != host && to.is_none_or(|to| to == other)).await?;
        moves.extend(placement::spread(&routers, loads).context("no other VPN agent is alive and answers")?);
        self.carry_out(&moves).await
    }

    async fn await_mark(&self, host: &str) -> Result<()> {
        let deadline = Instant::now() + MARK_TIMEOUT;
        while self.mover.scheduler.agents().await?.iter().any(|agent| agent.host == host && agent.alive) {
            ensure!(
                Instant::now() < deadline,
                "Neutron still counts its agent as alive; `status` may say why"
            );
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Routers move one at a time, since requests that share the API make each other's gaps longer.
    async fn carry_out(&self, moves: &[(RouterId, String)]) -> Result<String> {
        let mut failures = 0;
        for (n, (router, host)) in moves.iter().enumerate() {
            let began = Instant::now();
            let outcome = if self.is_dry_run {
                format!("would move to {host}")
            } else if let Err(error) = self.mover.move_to(*router, self.agent(host)?).await {
                failures += 1;
                format!("cannot move to {host}: {error:#}")
            } else {
                format!("moved to {host} in {:.1} s", began.elapsed().as_secs_f64())
            };
            // A closed pipe must not end the work half done.
            print(&format!("[{}/{}] Router {router}: {}\n", n + 1, moves.len(), escape(&outcome)));
        }
        ensure!(failures == 0, "{failures} of {} routers have not moved; run this again", moves.len());
        Ok(format!("Routers {}: {}.\n", if self.is_dry_run { "to move" } else { "moved" }, moves.len()))
    }
}
