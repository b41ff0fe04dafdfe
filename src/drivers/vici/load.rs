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
    drivers::{names, selection::Refusals},
    model::{ConnectionId, Invalid, owner},
    vici::{Client, Error, MAX_REQUEST, Request},
};

/// The command's name takes a few bytes of a request.
const MAX_CONNECTION: usize = MAX_REQUEST - 16;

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
    pub fn new(layout: &Layout, salt: &str) -> Self {
        let peer = |(name, members): (&String, &Vec<Member>)| Peer {
            name: name.to_string(),
            key: requests::shared_key(layout, name, &members[0]),
            connection: requests::connection(layout, name, members),
        };
        let peers: Vec<_> = layout.peers.iter().map(peer).collect();
        let sent: Vec<_> =
            peers.iter().flat_map(|peer| [peer.key.bytes(), peer.connection.bytes()]).collect();
        Self { receipt: format!("loaded_{}", names::salted_digest(salt, "", &sent.concat())), peers }
    }

    /// Leaves out of the layout as few connections as it takes for charon to accept each request, newcomers first.
    pub fn within_limits(layout: &mut Layout, salt: &str, refusals: &mut Refusals) -> Self {
        loop {
            let load = Self::new(layout, salt);
            let Some(peer) = load.peers.iter().find(|peer| peer.connection.bytes().len() > MAX_CONNECTION)
            else {
                return load;
            };
            // The request also holds the children of namesakes.
            let tunnel = &layout.peers[&peer.name][0].running.tunnel;
            let members =
                layout.members().filter(|(_, member)| member.running.tunnel.has_identities_of(tunnel));
            let Some((_, id)) = members.map(|(_, member)| (!member.running.is_loaded, member.id)).max()
            else {
                return load;
            };
            layout.remove(id);
            let why = "the connections to this peer have more pairs of subnets than charon takes in 512 KiB";
            refusals.insert(id, Invalid(why.into()));
        }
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
            wanted.extend(connections_of_only(client, |id| kept.contains(&id)).await?);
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

/// Returns the names of the loaded connections all of whose children belong to connections that `is_meant`.
pub async fn connections_of_only(
    client: &mut Client,
    is_meant: impl Fn(ConnectionId) -> bool,
) -> Result<Vec<String>, Error> {
    let listed = client.list("list-conns", "list-conn").await?;
    let is_meant = |child: Cow<str>| owner(&child).is_some_and(&is_meant);
    let all = listed.iter().flat_map(|message| message.root().sections());
    let meant = all.filter(|(_, each)| each.section("children").is_some_and(|all| all.names().all(is_meant)));
    Ok(meant.map(|(name, _)| name.into()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        drivers::selection::{Selection, examples::selection},
        model::{IkeVersion, Initiator, Settings, Subnets, examples::*},
    };

    fn layout(selection: &Selection) -> Layout<'_> {
        let mut layout = Layout::default();
        for (&id, running) in &selection.running {
            layout.add(id, running);
        }
        layout
    }

    fn load(settings: Settings, strict_proposals: bool) -> Load {
        let mut selection = selection(&[settings]);
        selection.running.get_mut(&connection_id(1)).unwrap().workarounds.strict_proposals = strict_proposals;
        Load::new(&layout(&selection), "salt")
    }

    #[test]
    fn the_connection_that_is_one_too_many_is_refused_alone() {
        let large = |n: u8| {
            let peer: String = (0..250).map(|m| format!("10.{}.{m}.0/24 ", 100 + n)).collect();
            let mut large =
                Settings { subnets: Subnets::new(nets("10.1.0.0/24"), nets(&peer)).unwrap(), ..settings(1) };
            large.ike.version = IkeVersion::V1;
            large
        };
        let mut selection = selection(&Vec::from_iter((1..=9).map(large).chain([settings(2)])));
        for n in 1..=9 {
            let running = selection.running.get_mut(&connection_id(n)).unwrap();
            running.is_loaded = n >= 3;
            // The supervisor turns these off for IKEv1.
            running.workarounds.data_path.extended_sequence_numbers = false;
        }
        let mut refusals = Refusals::new();
        let load = Load::within_limits(&mut layout(&selection), "salt", &mut refusals);
        assert_eq!(Vec::from_iter(refusals.into_keys()), [connection_id(1), connection_id(2)]);
        assert_eq!(load.peers.len(), 2);
    }

    #[test]
    fn a_load_is_in_place_only_with_its_receipt_and_all_its_parts() {
        let first = load(settings(1), false);
        let names = BTreeSet::from([first.peers[0].name.clone()]);
        let receipt = BTreeSet::from([first.receipt.clone()]);
        let keys = &names | &receipt;
        assert!(load(settings(1), false).is_in_place(&names, &keys));
        assert!(!first.is_in_place(&names, &names));
        assert!(!first.is_in_place(&names, &receipt));
        assert!(!first.is_in_place(&BTreeSet::new(), &keys));

        // These change no name.
        let passive = Settings { initiator: Initiator::ResponseOnly, ..settings(1) };
        for changed in [load(passive, false), load(settings(1), true)] {
            assert_eq!(changed.peers[0].name, first.peers[0].name);
            assert!(!changed.is_in_place(&names, &keys));
        }
    }
}
