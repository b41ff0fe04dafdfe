//! Gives charon a layout's keys and connections, unless it has them already.
//!
//! A complete load ends with a receipt: a key that nothing uses, named after a digest of all that was
//! sent. It lives in charon, so it goes with the daemon, and it is unloaded before anything changes.

use std::{borrow::Cow, collections::BTreeSet};

use uuid::Uuid;

use super::{
    layout::{Layout, Member},
    requests,
};
use crate::{
    config::IpsecOptions,
    drivers::{names, selection::Refusals},
    model::{ConnectionId, Invalid, owner},
    vici::{Client, Error, Request},
};

pub struct Load {
    peers: Vec<Peer>,
    receipt: String,
}

struct Peer {
    name: String,
    key: Request,
    connection: Request,
}

impl Load {
    pub fn new(layout: &Layout, options: &IpsecOptions, salt: &str) -> Self {
        let peer = |(name, members): (&&str, &Vec<Member>)| Peer {
            name: name.to_string(),
            key: requests::shared_key(layout, name, members[0].tunnel),
            connection: requests::connection(layout, name, members, options),
        };
        let peers: Vec<_> = layout.peers.iter().map(peer).collect();
        let sent: Vec<_> =
            peers.iter().flat_map(|peer| [peer.key.bytes(), peer.connection.bytes()]).collect();
        Self { receipt: format!("loaded_{}", names::salted_digest(salt, "", &sent.concat())), peers }
    }

    /// Unloads the keys and connections that the layout lacks, except those that serve only kept connections.
    /// Returns the keys that charon had.
    pub async fn unload_stale(
        &self,
        client: &mut Client,
        kept: &BTreeSet<ConnectionId>,
        loaded: &BTreeSet<String>,
    ) -> Result<BTreeSet<String>, Error> {
        let mut wanted: BTreeSet<String> = self.peers.iter().map(|peer| peer.name.clone()).collect();
        if !kept.is_empty() {
            let is_kept = |child: Cow<str>| owner(&child).is_some_and(|id| kept.contains(&id));
            let listed = client.list("list-conns", "list-conn").await?;
            for (name, connection) in listed.iter().flat_map(|message| message.root().sections()) {
                if connection.section("children").is_some_and(|children| children.names().all(is_kept)) {
                    wanted.insert(name.into());
                }
            }
        }
        for name in loaded.difference(&wanted) {
            client.command("unload-conn", &Request::default().with("name", name)).await?;
        }
        let keys = client.command("get-shared", &Request::default()).await?;
        let keys: BTreeSet<String> = keys.root().list("keys").map(Into::into).collect();
        for id in keys.difference(&wanted).filter(|&id| *id != self.receipt) {
            client.command("unload-shared", &Request::default().with("id", id)).await?;
        }
        Ok(keys)
    }

    pub fn is_in_place(&self, connections: &BTreeSet<String>, keys: &BTreeSet<String>) -> bool {
        keys.contains(&self.receipt)
            && self.peers.iter().all(|peer| connections.contains(&peer.name) && keys.contains(&peer.name))
    }

    pub async fn keys(&self, client: &mut Client) -> Result<(), Error> {
        for peer in &self.peers {
            client.command("load-shared", &peer.key).await?;
        }
        Ok(())
    }

    /// What charon refuses leaves the layout. No receipt is left then, so that the next pass hears why again.
    pub async fn connections(&self, client: &mut Client, layout: &mut Layout<'_>) -> Result<Refusals, Error> {
        let mut refusals = Refusals::new();
        for peer in &self.peers {
            match client.command("load-conn", &peer.connection).await {
                Err(error @ Error::Refused(..)) => {
                    for member in layout.peers.remove(peer.name.as_str()).into_iter().flatten() {
                        refusals.insert(member.id, Invalid(error.to_string()));
                    }
                }
                Err(error) => return Err(error),
                Ok(_) => {}
            }
        }
        if refusals.is_empty() {
            // No connection uses EAP, so no peer can authenticate with it.
            let receipt = Request::default().with("id", &self.receipt).with("type", "EAP");
            client.command("load-shared", &receipt.with("data", Uuid::new_v4())).await?;
        }
        Ok(refusals)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::{IpsecDaemon, PlutoOptions},
        drivers::selection::examples::selection,
        model::{Initiator, Settings, examples::*},
    };

    fn options() -> IpsecOptions {
        IpsecOptions {
            daemon: IpsecDaemon::StrongSwan,
            config_base_dir: Default::default(),
            state_path: Default::default(),
            status_check_interval: Default::default(),
            detailed_logging: false,
            strongswan_config_area: Default::default(),
            templates: Default::default(),
            pluto: PlutoOptions {
                shutdown_check_timeout: Default::default(),
                shutdown_check_retries: 0,
                shutdown_check_back_off: 1.0,
            },
            strict_proposals: false,
            split_narrowed_selectors: true,
            force_udp_encapsulation: false,
        }
    }

    fn load(settings: Settings, options: &IpsecOptions) -> Load {
        let (selection, mut layout) = (selection(&[settings]), Layout::default());
        layout.add(connection_id(1), &selection.running[&connection_id(1)], true);
        Load::new(&layout, options, "salt")
    }

    #[test]
    fn a_load_is_in_place_only_with_its_receipt_and_all_its_parts() {
        let options = options();
        let first = load(settings(1), &options);
        let names = BTreeSet::from([first.peers[0].name.clone()]);
        let receipt = BTreeSet::from([first.receipt.clone()]);
        let keys = &names | &receipt;
        assert!(load(settings(1), &options).is_in_place(&names, &keys));
        assert!(!first.is_in_place(&names, &names));
        assert!(!first.is_in_place(&names, &receipt));
        assert!(!first.is_in_place(&BTreeSet::new(), &keys));

        // These change no name.
        let passive = Settings { initiator: Initiator::ResponseOnly, ..settings(1) };
        let strict = IpsecOptions { strict_proposals: true, ..options.clone() };
        for changed in [load(passive, &options), load(settings(1), &strict)] {
            assert_eq!(changed.peers[0].name, first.peers[0].name);
            assert!(!changed.is_in_place(&names, &keys));
        }
    }
}
