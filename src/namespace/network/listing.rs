//! A namespace's links, routes and firewall, for an operator to read. An image need not have `ip` for it.

use anyhow::Result;

use super::observe;
use crate::namespace::{
    Launch,
    netns::{Namespace, with_own_runtime},
    nft,
};

impl Namespace {
    /// Returns a line for each link, and for each route that is not the kernel's own.
    pub(crate) async fn show_network(&self) -> Result<String> {
        let namespace = self.clone();
        with_own_runtime(async move || {
            namespace.enter()?;
            let netlink = observe::connect()?;
            let (links, mut text) = (observe::everything(&netlink).await?.links, String::new());
            for link in &links {
                let state = if link.up && link.has_carrier { "up" } else { "down" };
                text += &format!("link {} {state} mtu {}", link.name, link.mtu);
                text.extend(link.mac.map(|mac| format!(" mac {mac}")));
                text.extend(link.addresses.iter().map(|address| format!(" address {address}")));
                text.push('\n');
            }
            for route in observe::routes(&netlink).await?.iter().filter(|route| !route.is_automatic) {
                let link = links.iter().find(|link| Some(link.index) == route.link);
                text += &format!("route {}", route.destination);
                text.extend(route.via.map(|via| format!(" via {via}")));
                text.extend(link.map(|link| format!(" dev {}", link.name)));
                text += &format!(" table {} metric {}\n", route.table, route.metric);
            }
            Ok(text)
        })
        .await
    }

    pub(crate) async fn show_firewall(&self) -> Result<String> {
        Launch::new(nft::find()?).args(["list", "ruleset"]).run(self, b"").await
    }
}
