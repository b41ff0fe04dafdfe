//! strongSwan through VICI.

mod events;
mod handover;
pub mod launch;
mod layout;
mod load;
mod requests;
pub(super) mod sas;

use std::{collections::BTreeSet, path::Path};

use anyhow::{Result, ensure};

use self::{events::Subscription, handover::Handover, layout::Layout, load::Load};
use super::{
    backend::{
        Abilities, Backend, Changes, Endings, Interface, Loaded, RenderInput, Rendered, Sa, Silent, Start,
    },
    charon::{self, Installation, limits},
    context::Home,
    selection::{Refusals, Selection},
    state::{Child, State},
};
use crate::{
    config::IpsecOptions,
    model::{Invalid, Settings, Tunnel},
    namespace::Priority,
    vici::{Client, Error, Request},
};

pub const NO_PLUGIN: &str = "strongSwan's vici plugin is not installed (Debian has it in strongswan-swanctl)";

pub struct Vici {
    installation: Installation,
    options: IpsecOptions,
}

impl Vici {
    pub fn find(options: &IpsecOptions) -> Result<Self> {
        let installation = Installation::find()?;
        ensure!(installation.has_plugin("vici"), NO_PLUGIN);
        Ok(Self { installation, options: options.clone() })
    }

    /// Leaves out the connections that need a plugin which this charon lacks.
    async fn arrange<'a>(
        &self,
        client: &mut Client,
        selection: &'a Selection,
    ) -> Result<(Layout<'a>, Refusals)> {
        let algorithms = client.command("get-algorithms", &Request::default()).await?;
        let available =
            algorithms.root().sections().flat_map(|(_, kind)| kind.names()).map(Into::into).collect();
        let (mut layout, mut refusals) = (Layout::default(), Refusals::new());
        if selection.running.values().any(|running| running.workarounds.data_path.per_cpu_sas) {
            let about = client.command("version", &Request::default()).await?;
            layout.has_per_cpu_sas =
                limits::has_per_cpu_sas(&about.root().text("version"), &about.root().text("release"));
        }
        for (&id, running) in &selection.running {
            if let Err(why) = limits::check_available(&running.tunnel.settings, &available) {
                refusals.insert(id, why);
            } else {
                layout.add(id, running);
            }
        }
        Ok((layout, refusals))
    }
}

impl Backend for Vici {
    const DAEMON: &str = "charon";
    const ABILITIES: Abilities = Abilities {
        interface: Interface::Vici,
        loading_ends_sas: false,
        names_have_digests: true,
        knows_what_it_loaded: true,
        reports_every_exchange: true,
        // For IKEv2 charon has only one timeout for all connections.
        needs_dpd_timeout: true,
        queues_exchanges: true,
        narrows: true,
        timers_part_ike_sas: true,
        holds_redundant_sas: true,
    };
    type Configuration = ();
    type Events = Subscription;

    fn check(tunnel: &Tunnel) -> Result<(), Invalid> {
        limits::check(&tunnel.settings)
    }

    fn follows_policy(child: &Child, settings: &Settings) -> bool {
        charon::follows_policy(child, settings)
    }

    fn inherited_priority(&self) -> Option<Priority> {
        Some(charon::priority_above)
    }

    fn lacks_ikev1(code: &[&Path]) -> bool {
        charon::lacks_ikev1(code)
    }

    fn encrypts_by_itself(code: &[&Path]) -> bool {
        charon::encrypts_by_itself(code)
    }

    async fn version(&self, home: &Home) -> Result<String> {
        let reply = Client::connect(&home.run()).await?.command("version", &Request::default()).await?;
        Ok(reply.root().text("version").into())
    }

    async fn list(&self, home: &Home) -> Result<Option<State>> {
        let list = async { Client::connect(&home.run()).await?.list("list-sas", "list-sa").await };
        match list.await {
            Ok(listed) => match sas::parse(&listed) {
                Ok(state) => Ok(Some(state)),
                Err(why) => Err(why.blaming(Self::DAEMON, self.version(home).await.ok().as_deref())),
            },
            Err(error) if error.means_silent() => Err(Silent.into()),
            Err(error) if error.means_dead() => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn loaded_ike_names(&self, home: &Home) -> Result<BTreeSet<String>> {
        connection_names(&mut Client::connect(&home.run()).await?).await
    }

    async fn render(&self, _: &RenderInput<'_>) -> Result<Rendered<()>> {
        Ok(Rendered::default())
    }

    async fn start(&self, home: &Home, _: &()) -> Result<()> {
        launch::start(&self.installation, home, &self.options.strongswan_config_area).await?;
        Ok(())
    }

    async fn load(&self, home: &Home, Changes { selection, .. }: &Changes<'_, ()>) -> Result<Loaded> {
        let client = &mut Client::connect(&home.run()).await?;
        let handover = Handover::detect(home, &self.installation.programs)?;
        if let Some(handover) = &handover {
            handover.check().await?;
        }
        let (mut layout, mut refusals) = self.arrange(client, selection).await?;
        let load = Load::within_limits(&mut layout, &selection.salt, &mut refusals);
        let kept = selection.kept.iter().chain(refusals.keys()).copied().collect();
        let connections = connection_names(client).await?;
        let keys = load.unload_stale(client, &kept, &connections).await?;
        if handover.is_some() || !load.is_in_place(&connections, &keys) {
            load.keys(client).await?;
            if let Some(handover) = &handover {
                handover.withdraw(client).await?;
            }
            refusals.extend(load.connections(client, &mut layout).await?);
        }
        if let Some(handover) = &handover {
            handover.finish().await?;
        }
        Ok(Loaded { unlisted: layout.into_definitions(), refusals })
    }

    async fn unload(&self, home: &Home, _: &State, wanted: &Selection) -> Result<()> {
        let client = &mut Client::connect(&home.run()).await?;
        for name in load::connections_of_only(client, |id| !wanted.wants(id)).await? {
            client.command("unload-conn", &Request::default().with("name", name)).await?;
        }
        Ok(())
    }

    async fn end(&self, home: &Home, _: &State, endings: &Endings) -> Result<()> {
        let request = |&sa: &Sa| match sa {
            Sa::Ike(_) => about(sa).with("force", "yes"),
            Sa::Child(_) => about(sa),
        };
        // A refusal is routine: the SA has gone by itself.
        without_waiting(home, "terminate", endings.sas.iter().map(request).collect()).await.map(drop)
    }

    async fn renew(&self, home: &Home, _: &State, sas: &[Sa]) -> Result<()> {
        without_waiting(home, "rekey", sas.iter().copied().map(about).collect()).await.map(drop)
    }

    async fn initiate(&self, home: &Home, _: &State, starts: &[Start<'_>]) -> Result<Refusals> {
        let request = |start: &Start| {
            let request = Request::default().with("child", &start.definition.name);
            match start.running {
                Some(running) => request.with("ike", running.ike_name_for(running.spelling)),
                None => request,
            }
        };
        let answers = without_waiting(home, "initiate", starts.iter().map(request).collect()).await?;
        let refusal = |(start, answer): (&Start, Option<Invalid>)| start.definition.owner.zip(answer);
        Ok(starts.iter().zip(answers).filter_map(refusal).collect())
    }

    async fn events(&self, home: &Home) -> Result<Subscription> {
        Subscription::open(&home.run()).await
    }
}

async fn connection_names(client: &mut Client) -> Result<BTreeSet<String>> {
    let reply = client.command("get-conns", &Request::default()).await?;
    Ok(reply.root().list("conns").map(Into::into).collect())
}

fn about(sa: Sa) -> Request {
    match sa {
        Sa::Ike(id) => Request::default().with("ike-id", id),
        Sa::Child(id) => Request::default().with("child-id", id),
    }
}

/// Returns charon's refusal of each request, if any. Waiting for a peer would tie up one of its threads.
async fn without_waiting(
    home: &Home,
    command: &'static str,
    requests: Vec<Request>,
) -> Result<Vec<Option<Invalid>>> {
    let mut client = Client::connect(&home.run()).await?;
    let mut refusals = Vec::new();
    for request in requests {
        refusals.push(match client.command(command, &request.with("timeout", -1)).await {
            Ok(_) => None,
            Err(error @ Error::Refused(..)) => {
                tracing::debug!(target: "neutron_ovn_vpn_agent::drivers::strongswan::driver", "{error}");
                Some(Invalid(error.to_string()))
            }
            Err(error) => return Err(error.into()),
        });
    }
    Ok(refusals)
}
