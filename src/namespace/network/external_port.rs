//! A router's external port, as far as a fence needs it: its addresses, and whether it may send.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use rtnetlink::LinkUnspec;

use super::{observe, ports, prober::Prober};
use crate::{
    model::{FenceCause, MacAddress, RouterId},
    namespace::{
        netns::{Namespace, with_own_runtime},
        nft,
    },
};

pub const UNFENCING: &str = "table inet neutron_vpn_fence\ndelete table inet neutron_vpn_fence\n\
    table arp neutron_vpn_fence\ndelete table arp neutron_vpn_fence\n";
/// Probes leave through a packet socket, which neither hook sees.
const FENCING: &str = r#"table inet neutron_vpn_fence {
    chain out {
        type filter hook postrouting priority filter; policy accept;
        oifname "vg*" drop
    }
}
table arp neutron_vpn_fence {
    chain out {
        type filter hook output priority filter; policy accept;
        oifname "vg*" drop
    }
}
"#;
/// The port's alias is this and the cause while it may be fenced, so that a later agent knows.
const RECORD: &str = "neutron_vpn 1 fenced ";

pub struct ExternalPort {
    namespace: Namespace,
    index: u32,
    own: (MacAddress, Ipv4Addr),
    gateway: Option<Ipv4Addr>,
    fence: Option<FenceCause>,
}

impl ExternalPort {
    /// Lists the routers that an earlier agent has left fenced, and those of which that cannot be told.
    pub async fn fenced_routers() -> Vec<RouterId> {
        let all = Namespace::list().unwrap_or_default();
        let has_fence = async |router| {
            let Some(namespace) = Namespace::open(router)? else { return Ok(false) };
            namespace.enter()?;
            anyhow::Ok(
                observe::links(&observe::connect()?).await?.iter().any(|link| link.alias.starts_with(RECORD)),
            )
        };
        let candidates = all.clone();
        let search = async move || {
            let mut fenced = Vec::new();
            for router in candidates {
                fenced.extend(has_fence(router).await.unwrap_or(true).then_some(router));
            }
            Ok(fenced)
        };
        with_own_runtime(search).await.unwrap_or(all)
    }

    /// Returns `None` if the namespace has no such port, or the port no IPv4 address.
    pub async fn open(namespace: Namespace) -> Result<Option<Self>> {
        let inside = namespace.clone();
        let look = async move || {
            inside.enter()?;
            let observed = observe::everything(&observe::connect()?).await?;
            let link = observed.links.into_iter().find(|link| link.name.starts_with(ports::EXTERNAL));
            Ok(link.map(|link| (link, observed.routes)))
        };
        let Some((link, routes)) = with_own_runtime(look).await? else { return Ok(None) };
        let ipv4 = |address| if let IpAddr::V4(address) = address { Some(address) } else { None };
        let Some(own) = link.mac.zip(link.addresses.iter().find_map(|address| ipv4(address.addr()))) else {
            return Ok(None);
        };
        Ok(Some(Self {
            namespace,
            index: link.index,
            own,
            gateway: routes.iter().filter(|route| route.link == link.index).find_map(|route| ipv4(route.via)),
            fence: link
                .alias
                .strip_prefix(RECORD)
                .map(|cause| cause.parse().unwrap_or(FenceCause::OtherOwner)),
        }))
    }

    /// The port and its prober keep the namespace alive, so both must be dropped when this turns false.
    pub fn exists(&self) -> bool {
        Namespace::open(self.namespace.router())
            .is_ok_and(|named| named.is_some_and(|named| named.inode() == self.namespace.inode()))
    }

    pub fn gateway(&self) -> Option<Ipv4Addr> {
        self.gateway
    }

    pub async fn prober(&self) -> Result<Prober> {
        Prober::open(&self.namespace, self.own, self.gateway).await
    }

    pub fn fence(&self) -> Option<FenceCause> {
        self.fence
    }

    /// The record comes before the rules and goes after them, so that no fence is ever forgotten.
    pub async fn set_fence(&mut self, fence: Option<FenceCause>) -> Result<()> {
        let program = nft::find()?;
        if let Some(cause) = fence {
            self.set_alias(format!("{RECORD}{cause}")).await?;
            nft::load(&program, &self.namespace, &[UNFENCING, FENCING].concat()).await?;
        } else {
            nft::load(&program, &self.namespace, UNFENCING).await?;
            self.set_alias(String::new()).await?;
        }
        self.fence = fence;
        Ok(())
    }

    async fn set_alias(&self, alias: String) -> Result<()> {
        let (namespace, message) =
            (self.namespace.clone(), LinkUnspec::new_with_index(self.index).alias(alias).build());
        with_own_runtime(async move || {
            namespace.enter()?;
            Ok(observe::connect()?.link().set(message).execute().await?)
        })
        .await
    }
}
