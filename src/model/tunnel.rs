//! What the agent asks of an IPsec daemon, and what it hears back.

use std::{net::IpAddr, sync::Arc};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    ConnectionId, Encapsulation, Identity, IkePolicy, Initiator, Invalid, PeerAddress, Reason, Settings,
};

/// A connection's place in its daemon. One that is not wanted at all loses its SAs.
#[derive(Clone, Debug, PartialEq)]
pub enum Wanted {
    Run(Tunnel),
    /// The settings are unusable or incomplete: leave alone whatever already runs.
    Keep,
}

/// A connection whose peer has an address.
#[derive(Clone, Debug, PartialEq)]
pub struct Tunnel {
    pub settings: Arc<Settings>,
    pub local: IpAddr,
    /// The peer's address, of the same family as `local`. A name may resolve differently later,
    /// which must not end an SA.
    pub peer: IpAddr,
}

/// The address 0.0.0.0 or :: stands for any peer, and a packet that is sent to it reaches none.
pub(crate) fn is_any_peer(address: IpAddr) -> bool {
    address.to_canonical().is_unspecified()
}

impl Tunnel {
    pub fn local_id(&self) -> Identity {
        self.settings.local_id.clone().unwrap_or(Identity::Address(self.local))
    }

    /// Returns the mode to negotiate, which is not always the policy's.
    ///
    /// Transport mode protects only the two gateways' own packets. Between subnets that do not hold them,
    /// a daemon would refuse to initiate, and respond in tunnel mode.
    pub fn encapsulation(&self) -> Encapsulation {
        let subnets = &self.settings.subnets;
        let holds = |side: &[IpNet], address| side.iter().any(|subnet| subnet.contains(address));
        if holds(subnets.local(), &self.local) && holds(subnets.peer(), &self.peer) {
            self.settings.ipsec.encapsulation
        } else {
            Encapsulation::Tunnel
        }
    }

    pub fn peer_id(&self) -> Identity {
        self.settings.peer_id.clone().unwrap_or_else(|| match &self.settings.peer {
            PeerAddress::Address(address) => Identity::Address(*address),
            PeerAddress::Name(name) => Identity::Name(name.as_str().to_owned()),
        })
    }

    pub fn has_identities_of(&self, other: &Self) -> bool {
        self.local_id() == other.local_id() && self.peer_id() == other.peer_id()
    }

    /// Returns whether this side may begin a negotiation.
    pub(crate) fn initiates(&self) -> bool {
        self.settings.initiator == Initiator::BiDirectional && !is_any_peer(self.peer)
    }

    /// Returns whether the two would negotiate the same IKE SA, but for its timers.
    pub(crate) fn can_share_ike_sa(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.settings, &other.settings);
        (self.local, &ours.peer, &ours.psk) == (other.local, &theirs.peer, &theirs.psk)
            && self.has_identities_of(other)
            && IkePolicy { lifetime: theirs.ike.lifetime, ..ours.ike } == theirs.ike
    }

    /// Fails if one of `others` has the same identities and another key, as a daemon finds a key by the two
    /// identities alone.
    pub fn check_key_among<'a>(
        &self,
        mut others: impl Iterator<Item = (ConnectionId, &'a Self)>,
    ) -> Result<(), Invalid> {
        let conflicts =
            |other: &Self| self.has_identities_of(other) && other.settings.psk != self.settings.psk;
        match others.find(|(_, other)| conflicts(other)) {
            Some((id, _)) => {
                Err(Invalid(format!("connection {id} has the same two identities and another key")))
            }
            None => Ok(()),
        }
    }
}

/// What a daemon is told to do for one connection.
///
/// The agent alone decides when to negotiate; a daemon makes one attempt for each order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Negotiate the subnet pairs that have no SA, without waiting for the outcome.
    Initiate {
        /// An earlier attempt failed: end what is left of it first.
        again: bool,
        /// The peer refused the subnets together: offer them pair by pair.
        split: bool,
    },
    /// End the connection's SAs and no other's.
    Close,
}

/// A connection as its daemon has it.
#[derive(Clone, Debug, PartialEq)]
pub enum Observed {
    /// At least one child SA is installed.
    Up(Established),
    Down,
    /// The daemon cannot do what the settings ask.
    Refused(Invalid),
}

/// What a connection's installed SAs have in common, and what they have carried.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Established {
    /// The number of installed child SAs.
    pub sa_count: usize,
    /// The negotiated algorithms, in the daemon's words.
    pub ike_algorithms: String,
    pub ipsec_algorithms: String,
    /// This is false if the algorithms or the mode are not those of the connection's policies.
    pub follows_policy: bool,
    pub nat_traversal: bool,
    /// This and `bytes_out` count the traffic through the SAs that are installed now.
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// The (local, peer) subnet pairs that no SA covers.
    pub missing_pairs: Vec<(IpNet, IpNet)>,
}

/// The released form of a watcher's notices. The watchers send `Notice`, and `compat` translates between the two.
#[derive(Clone, Debug, PartialEq)]
pub enum DaemonEvent {
    /// SAs came or went: list them.
    Changed,
    /// Nothing has happened to any SA for a while, and an event will tell when something does.
    Settled,
    /// Some exchange has begun since `Settled`. A list made now could miss an SA that is being rekeyed.
    Stirred,
    /// The daemon ended or stopped answering.
    Lost,
    /// A negotiation failed, or with `DeadPeer` an SA did.
    Failed(ConnectionId, Reason),
    /// One line of the daemon's log.
    Logged(ConnectionId, String),
}
