//! One pass over a router's charon.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::Result;

use super::{
    charon::{Installation, run_directory},
    layout::{self, Layout},
    load::Load,
    marker::Marker,
    sas::{self, IkeSa},
    takeover::Takeover,
    tend::{self, End},
    vici::{self, Client, Request},
    watch::Watcher,
};
use crate::{
    config::IpsecOptions,
    drivers::site::{Events, Observations, Site},
    model::{Depth, Observed, RouterId, Wanted, owner},
    storage::Record,
};

pub struct Driver {
    installation: Installation,
    options: IpsecOptions,
    events: Events,
    watchers: Mutex<HashMap<RouterId, Watcher>>,
}

impl Driver {
    pub fn new(options: &IpsecOptions, events: Events) -> Result<Self> {
        Ok(Self {
            installation: Installation::find()?,
            options: options.clone(),
            events,
            watchers: Mutex::default(),
        })
    }

    pub async fn converge(&self, site: &Site<'_>) -> Result<Option<Observations>> {
        let applied = self.watchers().get(&site.job.id).and_then(Watcher::layout);
        let (mut client, layout) = match applied.filter(|_| site.job.depth == Depth::Tunnels) {
            Some(layout) => (Client::connect(&run_directory(site.directory)).await?, layout),
            None => {
                let Some((mut client, sas)) = self.adopt_or_start(site).await? else { return Ok(None) };
                let layout = self.apply(site, &mut client, &sas).await?;
                (client, layout)
            }
        };
        let sas = carry_out(&mut client, &layout, site).await?;
        Ok(Some(observe(&layout, &sas)))
    }

    pub fn forget(&self, router: RouterId) {
        self.watchers().remove(&router);
    }

    fn watchers(&self) -> MutexGuard<'_, HashMap<RouterId, Watcher>> {
        self.watchers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A daemon is alive if it can list its SAs.
    async fn adopt_or_start(&self, site: &Site<'_>) -> Result<Option<(Client, Vec<IkeSa>)>> {
        let adopt = async {
            let mut client = Client::connect(&run_directory(site.directory)).await?;
            list_sas(&mut client).await.map(|sas| (client, sas))
        };
        match adopt.await {
            Err(error) if error.means_dead() => self.forget(site.job.id),
            adopted => return Ok(Some(adopted?)),
        }
        if !site.may_start {
            return Ok(None);
        }
        site.clear().await?;
        let client = self.installation.start(site, &self.options.strongswan_config_area).await?;
        tracing::info!("started charon");
        Ok(Some((client, Vec::new())))
    }

    async fn apply(&self, site: &Site<'_>, client: &mut Client, sas: &[IkeSa]) -> Result<Arc<Layout>> {
        let takeover = Takeover::detect(site.directory, &self.installation.programs)?;
        let marker = update_marker(site, takeover.as_ref(), sas)?;
        let nothing = Request::default();
        let loaded: BTreeSet<String> =
            client.command("get-conns", &nothing).await?.root().list("conns").map(Into::into).collect();
        let algorithms = client.command("get-algorithms", &nothing).await?;
        let context = layout::Context {
            salt: &marker.salt,
            inherited: &marker.inherited,
            loaded: &loaded,
            algorithms: &algorithms
                .root()
                .sections()
                .flat_map(|(_, kind)| kind.names())
                .map(Into::into)
                .collect(),
            split_narrowed_selectors: self.options.split_narrowed_selectors,
        };
        let mut layout = Layout::new(&site.job.wanted, &context);

        let load = Load::new(&layout, &self.options, &marker.salt);
        let keys = load.unload_stale(client, &layout, &loaded).await?;
        if takeover.is_some() || !load.is_in_place(&loaded, &keys) {
            load.keys(client).await?;
            if let Some(takeover) = &takeover {
                takeover.withdraw(site, client).await?;
            }
            load.connections(client, &mut layout).await?;
        }
        if let Some(takeover) = &takeover {
            takeover.finish(site).await?;
            tracing::info!("took over the running charon");
        }

        let layout = Arc::new(layout);
        self.watch(site, &layout).await?;
        Ok(layout)
    }

    async fn watch(&self, site: &Site<'_>, layout: &Arc<Layout>) -> Result<()> {
        let router = site.job.id;
        if let Some(watcher) = self.watchers().get(&router).filter(|watcher| watcher.layout().is_some()) {
            watcher.set_layout(layout.clone());
            return Ok(());
        }
        let watcher =
            Watcher::start(&run_directory(site.directory), router, layout.clone(), self.events.clone())
                .await?;
        self.watchers().insert(router, watcher);
        Ok(())
    }
}

/// Written before the daemon hears a name that depends on it.
fn update_marker(site: &Site, takeover: Option<&Takeover>, sas: &[IkeSa]) -> Result<Marker> {
    let stored = Marker::read(site.directory)?;
    let mut marker = stored.clone().unwrap_or_else(Marker::fresh);
    if let Some(takeover) = takeover.filter(|_| marker.inherited.is_empty()) {
        marker.inherited = takeover.inheritance(site, &marker.salt, sas);
    }
    for (id, child) in marker.inherited.iter_mut().filter(|(_, child)| child.is_empty()) {
        if let Some(Wanted::Run(tunnel)) = site.job.wanted.get(id) {
            *child = layout::child_name(&marker.salt, *id, tunnel);
        }
    }
    if stored.as_ref() != Some(&marker) {
        marker.write(site.directory)?;
    }
    Ok(marker)
}

async fn list_sas(client: &mut Client) -> Result<Vec<IkeSa>, vici::Error> {
    Ok(sas::parse(&client.list("list-sas", "list-sa").await?))
}

/// Returns the SAs that are left. Nothing here waits for a peer, which would tie up one of charon's threads.
async fn carry_out(client: &mut Client, layout: &Layout, site: &Site<'_>) -> Result<Vec<IkeSa>> {
    let mut sas = list_sas(client).await?;
    let ends = tend::to_end(layout, &sas, &site.job.orders);
    for &end in &ends {
        let request = match end {
            End::Ike(id) => Request::default().with("ike-id", id).with("force", "yes"),
            End::Child(id) => Request::default().with("child-id", id),
        };
        without_waiting(client, "terminate", request).await?;
    }
    if !ends.is_empty() {
        sas = list_sas(client).await?;
    }
    for (peer, child) in tend::to_initiate(layout, &sas, &site.job.orders) {
        without_waiting(client, "initiate", Request::default().with("ike", peer).with("child", child))
            .await?;
    }
    Ok(sas)
}

/// A refusal is routine: the SA has gone by itself, or the attempt failed at once and the log says why.
async fn without_waiting(client: &mut Client, command: &'static str, request: Request) -> Result<()> {
    match client.command(command, &request.with("timeout", -1)).await {
        Err(error @ vici::Error::Refused(..)) => tracing::debug!("{error}"),
        done => drop(done?),
    }
    Ok(())
}

fn observe(layout: &Layout, sas: &[IkeSa]) -> Observations {
    let kept = layout.kept.iter().map(|&id| {
        let all = sas.iter().flat_map(|ike| ike.live_children().map(move |child| (ike, child)));
        let children: Vec<_> = all.filter(|(_, child)| owner(&child.name) == Some(id)).collect();
        match layout.refused.get(&id) {
            Some(why) => (id, Observed::Refused(why.clone())),
            None => (id, sas::summarise(&children).map_or(Observed::Down, Observed::Up)),
        }
    });
    layout.members().map(|(_, member)| (member.id, sas::observe(sas, member))).chain(kept).collect()
}
