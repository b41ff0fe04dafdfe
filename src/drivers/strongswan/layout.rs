//! How a router's connections are arranged and named inside charon. No I/O.
//!
//! Connections with the same IKE settings share one VICI connection, with a child each: a responder picks
//! the connection by identity before it hears which subnets are wanted. Every name ends in a digest of the
//! settings behind it, so an SA is out of date exactly when its name is no longer in the layout.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use sha2::{Digest, Sha256};

use super::algorithms::{self, MAX_PAIRS};
use crate::model::{ConnectionId, DpdAction, IkeVersion, Invalid, Tunnel, Wanted, owner};

#[derive(Debug, Default)]
pub struct Layout {
    /// By the name of the VICI connection.
    pub peers: BTreeMap<String, Vec<Member>>,
    /// Connections whose SAs are left alone.
    pub kept: BTreeSet<ConnectionId>,
    /// These are also in `kept`.
    pub refused: BTreeMap<ConnectionId, Invalid>,
}

#[derive(Debug)]
pub struct Member {
    pub id: ConnectionId,
    pub tunnel: Tunnel,
    /// The child with all subnets. The child of a single pair adds a number to it.
    pub child: String,
    /// Whether there is a child for each pair of subnets.
    pub has_pairs: bool,
    /// Whether an SA named as the Python agent names it is still up to date.
    pub inherits: bool,
}

pub struct Context<'a> {
    /// Keeps a name from being a hash of the key alone.
    pub salt: &'a str,
    /// The child name that each inherited SA stands for.
    pub inherited: &'a BTreeMap<ConnectionId, String>,
    /// The VICI connections that charon has now.
    pub loaded: &'a BTreeSet<String>,
    pub algorithms: &'a BTreeSet<String>,
    pub split_narrowed_selectors: bool,
}

impl Layout {
    pub fn new(wanted: &BTreeMap<ConnectionId, Wanted>, context: &Context) -> Self {
        let mut layout = Self::default();
        let mut candidates = Vec::new();
        for (&id, wanted) in wanted {
            match wanted {
                Wanted::Run(tunnel) => {
                    candidates.push((peer_name(context.salt, tunnel), Member::new(id, tunnel, context)))
                }
                Wanted::Keep => drop(layout.kept.insert(id)),
            }
        }
        // Of two keys for one pair of identities, the one in use wins.
        candidates.sort_by_key(|(name, member)| !(member.inherits || context.loaded.contains(name)));
        for (name, member) in candidates {
            let settings = &member.tunnel.settings;
            let checked = algorithms::check(settings)
                .and_then(|()| algorithms::check_available(settings, context.algorithms))
                .and_then(|()| {
                    member.tunnel.check_key_among(layout.members().map(|(_, m)| (m.id, &m.tunnel)))
                });
            match checked {
                Ok(()) => layout.peers.entry(name).or_default().push(member),
                Err(invalid) => layout.refuse(member.id, invalid),
            }
        }
        layout.peers.values_mut().for_each(|members| members.sort_by_key(|member| member.id));
        layout
    }

    pub fn refuse(&mut self, id: ConnectionId, why: Invalid) {
        self.kept.insert(id);
        self.refused.insert(id, why);
    }

    /// Each with the name of its VICI connection.
    pub fn members(&self) -> impl Iterator<Item = (&str, &Member)> {
        self.peers
            .iter()
            .flat_map(|(name, members)| members.iter().map(move |member| (name.as_str(), member)))
    }

    pub fn member(&self, id: ConnectionId) -> Option<(&str, &Member)> {
        self.members().find(|(_, member)| member.id == id)
    }

    /// Whether a child SA of this name may stay.
    pub fn wants(&self, child: &str) -> bool {
        owner(child)
            .is_some_and(|id| self.kept.contains(&id) || self.member(id).is_some_and(|(_, m)| m.owns(child)))
    }
}

impl Member {
    fn new(id: ConnectionId, tunnel: &Tunnel, context: &Context) -> Self {
        let (settings, child) = (&tunnel.settings, child_name(context.salt, id, tunnel));
        let may_split = settings.ike.version == IkeVersion::V1 || context.split_narrowed_selectors;
        Self {
            id,
            tunnel: tunnel.clone(),
            has_pairs: may_split && (2..=MAX_PAIRS).contains(&settings.subnets.pair_count()),
            inherits: context.inherited.get(&id) == Some(&child),
            child,
        }
    }

    pub fn owns(&self, child: &str) -> bool {
        child.starts_with(&self.child) || (self.inherits && child.parse() == Ok(self.id))
    }

    /// IKEv1 has no way to offer several subnets at once.
    pub fn has_combined_child(&self) -> bool {
        !(self.has_pairs && self.tunnel.settings.ike.version == IkeVersion::V1)
    }

    pub fn pair_children(&self) -> impl Iterator<Item = (String, (IpNet, IpNet))> {
        let pairs = self.tunnel.settings.subnets.pairs().take_while(|_| self.has_pairs);
        pairs.enumerate().map(|(number, pair)| (format!("{}_{number}", self.child), pair))
    }
}

// Running daemons hold these names. A change to what they digest renegotiates every tunnel on upgrade.

fn peer_name(salt: &str, tunnel: &Tunnel) -> String {
    let (settings, ike) = (&tunnel.settings, &tunnel.settings.ike);
    let dpd = match (settings.dpd.action, ike.version) {
        (DpdAction::Disabled, _) => (0, 0),
        (_, IkeVersion::V1) => (settings.dpd.interval, settings.dpd.timeout),
        (_, IkeVersion::V2) => (settings.dpd.interval, 0),
    };
    let ends = format!("{}\n{}\n{}\n{}", tunnel.local, settings.peer, tunnel.local_id(), tunnel.peer_id());
    let policy = format!(
        "{} {} {} {}",
        ike.version,
        ike.aggressive,
        algorithms::ike_proposal(ike),
        ike.lifetime.seconds()
    );
    format!("ike_{}", digest(salt, &format!("{ends}\n{policy} {} {}", dpd.0, dpd.1), settings.psk.expose()))
}

pub fn child_name(salt: &str, id: ConnectionId, tunnel: &Tunnel) -> String {
    let (subnets, ipsec) = (&tunnel.settings.subnets, &tunnel.settings.ipsec);
    let list = |side: &[IpNet]| side.iter().map(IpNet::to_string).collect::<Vec<_>>().join(",");
    let proposal = algorithms::ipsec_proposal(ipsec);
    let policy =
        format!("{} {} {proposal} {}", ipsec.protocol, ipsec.encapsulation, ipsec.lifetime.seconds());
    let text =
        format!("{}\n{}\n{}\n{policy}", peer_name(salt, tunnel), list(subnets.local()), list(subnets.peer()));
    format!("{id}_{}", digest(salt, &text, b""))
}

pub fn digest(salt: &str, text: &str, key: &[u8]) -> String {
    hex::encode(&Sha256::digest([salt.as_bytes(), text.as_bytes(), key].join(&0))[..8])
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::model::{Initiator, Psk, Settings, Subnets, examples::*};

    /// Connections are numbered from 1.
    pub fn arrange(all: &[Settings], loaded: &[&str]) -> Layout {
        let wanted =
            (1..).zip(all).map(|(n, settings)| (connection_id(n), Wanted::Run(tunnel(settings.clone()))));
        let context = Context {
            salt: "salt",
            inherited: &BTreeMap::new(),
            loaded: &loaded.iter().map(ToString::to_string).collect(),
            algorithms: &["AES_CBC", "PRF_HMAC_SHA2_256", "MODP_2048"].map(String::from).into(),
            split_narrowed_selectors: true,
        };
        Layout::new(&wanted.collect(), &context)
    }

    /// Another connection to the peer of `settings(1)`.
    pub fn sibling() -> Settings {
        Settings { subnets: settings(2).subnets, ..settings(1) }
    }

    fn names(settings: Settings) -> (String, String) {
        let layout = arrange(&[settings], &[]);
        layout.members().map(|(peer, member)| (peer.to_owned(), member.child.clone())).next().unwrap()
    }

    #[test]
    fn names_stay_as_running_daemons_hold_them() {
        let (peer, child) = names(settings(1));
        assert_eq!(
            (peer.as_str(), child.as_str()),
            ("ike_4e7bf6f00893068e", "00000000-0000-0000-0000-000000000301_37bbb8b33b611ec8")
        );
        assert_eq!(owner(&child), Some(connection_id(1)));
    }

    #[test]
    fn a_name_changes_only_with_what_its_sa_was_made_of() {
        type Edit = fn(&mut Settings);
        let table: [(Edit, bool, bool); 9] = [
            (|s| s.mtu = 1200, false, false),
            (|s| s.initiator = Initiator::ResponseOnly, false, false),
            (|s| s.dpd.action = DpdAction::Restart, false, false),
            (|s| s.local_id = "198.18.1.1".parse().ok(), false, false),
            (|s| s.subnets = Subnets::new(nets("10.1.0.0/24"), nets("10.7.0.0/24")).unwrap(), false, true),
            (|s| s.ipsec.cipher = "aes-256".parse().unwrap(), false, true),
            (|s| s.psk = Psk::new("new").unwrap(), true, true),
            (|s| s.peer_id = "example.org".parse().ok(), true, true),
            (|s| s.dpd.interval = 5, true, true),
        ];
        let before = names(settings(1));
        for (row, (edit, peer_changes, child_changes)) in table.into_iter().enumerate() {
            let mut edited = settings(1);
            edit(&mut edited);
            let after = names(edited);
            assert_eq!(
                (after.0 != before.0, after.1 != before.1),
                (peer_changes, child_changes),
                "row {row}"
            );
        }
    }

    #[test]
    fn connections_to_one_peer_share_its_ike_sa() {
        let layout = arrange(&[settings(1), sibling(), settings(3)], &[]);
        let mut sizes: Vec<_> = layout.peers.values().map(Vec::len).collect();
        sizes.sort();
        assert_eq!(sizes, [1, 2]);
    }

    #[test]
    fn of_two_keys_for_the_same_identities_the_one_in_use_wins() {
        let newcomer = Settings { psk: Psk::new("other").unwrap(), ..settings(1) };
        let layout = arrange(&[newcomer, sibling()], &[&names(sibling()).0]);
        assert_eq!(Vec::from_iter(layout.refused.keys()), [&connection_id(1)]);
        assert!(layout.member(connection_id(2)).is_some());
    }
}
