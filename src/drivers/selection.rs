//! A router's wanted connections, sorted into those that run and those that are left as they are. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use super::spelling::Spelling;
use super::{
    names,
    spelling::{Sent, Spelled},
    state::{Definition, State},
};
use crate::{
    config::Workarounds,
    model::{ConnectionId, Dpd, DpdAction, Invalid, Lifetime, Standbys, Tunnel, owner},
};

pub type Refusals = BTreeMap<ConnectionId, Invalid>;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The salt keeps a digest from being a hash of the key alone.
    pub salt: String,
    pub running: BTreeMap<ConnectionId, Running>,
    /// These connections keep whatever definitions and SAs they have.
    pub kept: BTreeSet<ConnectionId>,
    /// These connections are also in `kept`.
    pub refused: Refusals,
    /// These connections wait for their turn, and the daemon must not have them.
    pub waiting: Standbys,
}

#[derive(Clone, Debug)]
pub struct Running {
    pub tunnel: Tunnel,
    /// Connections that share an IKE SA have the same IKE name, which is the own one of one of them.
    pub ike_name: String,
    own_ike_name: String,
    pub child_name: String,
    /// These are the timers of the IKE SA, and so may be another connection's.
    pub timers: IkeTimers,
    pub workarounds: Workarounds,
    pub sent: Sent,
    pub spelling: Spelling,
    /// The daemon cannot be given the identities as they were typed.
    pub is_spelling_fixed: bool,
    /// The tunnel has a default route in the place of the two halves that the API has.
    pub joins_halves: bool,
    /// An SA that has no digest in its name was made from other settings than these.
    pub is_outdated: bool,
    /// The daemon has the connection already, so it is the last to give way at a limit.
    pub is_loaded: bool,
    /// Only a redundant connection has a rank. The lowest is preferred.
    pub rank: Option<usize>,
    /// INITIAL_CONTACT makes a peer drop its other SAs with us, so a daemon that has inherited some sends none.
    pub sends_initial_contact: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IkeTimers {
    pub lifetime: Lifetime,
    /// The action matters only in whether it is `Disabled`.
    pub dpd: Dpd,
    /// `ipsec.conf` has one margin for an IKE SA and its children.
    pub margin: u32,
    /// charon reuses an IKE SA only if its timers are the same. A second less makes it begin another.
    pub is_shifted: bool,
}

/// Without DPD, a request may go unanswered this long, which is strongSwan's own default.
pub const PATIENCE_WITHOUT_DPD: Duration = Duration::from_secs(165);

/// Returns the seconds that a request may go unanswered, or `None` without DPD.
///
/// The DPD timeout counts from the peer's last packet, and the first probe goes out one interval after that.
pub fn patience(dpd: Dpd) -> Option<u32> {
    (dpd.action != DpdAction::Disabled).then(|| dpd.timeout.saturating_sub(dpd.interval).max(2))
}

impl Running {
    pub fn new(salt: &str, id: ConnectionId, tunnel: Tunnel) -> Self {
        let (ike_name, child_name) = names::of(salt, id, &tunnel);
        let settings = &tunnel.settings;
        let margin = settings.ike.lifetime.margin().min(settings.ipsec.lifetime.margin());
        Self {
            timers: IkeTimers {
                lifetime: settings.ike.lifetime,
                dpd: settings.dpd,
                margin,
                is_shifted: false,
            },
            tunnel,
            own_ike_name: ike_name.clone(),
            ike_name,
            child_name,
            workarounds: Workarounds::default(),
            sent: Sent::default(),
            spelling: Spelling::Typed,
            is_spelling_fixed: false,
            joins_halves: false,
            is_outdated: false,
            is_loaded: false,
            rank: None,
            sends_initial_contact: true,
        }
    }

    /// Returns our identity and the peer's.
    pub fn identities(&self, spelling: Spelling) -> [Spelled<'_>; 2] {
        self.sent.spell(&self.tunnel, spelling)
    }

    /// Returns the spelling that is not in use, if there are two.
    pub fn other_spelling(&self) -> Option<Spelling> {
        let other = if self.spelling == Spelling::Typed { Spelling::AsSent } else { Spelling::Typed };
        (self.sent != Sent::default() && !self.is_spelling_fixed).then_some(other)
    }

    /// Whether the API has both halves of a default route among the peer's subnets.
    pub fn has_halves(&self) -> bool {
        self.joins_halves || self.tunnel.settings.subnets.with_halves_joined().is_some()
    }

    /// Whether a packet that finds no SA begins a negotiation.
    pub fn has_trap(&self) -> bool {
        self.tunnel.initiates() && self.tunnel.settings.dpd.action != DpdAction::Clear
    }

    pub fn ike_name_for(&self, spelling: Spelling) -> String {
        format!("{}{}", self.ike_name, if spelling == Spelling::AsSent { "_as_sent" } else { "" })
    }
}

impl Selection {
    pub fn refuse(&mut self, id: ConnectionId, why: Invalid) {
        self.running.remove(&id);
        self.kept.insert(id);
        self.refused.insert(id, why);
    }

    pub fn wants(&self, id: ConnectionId) -> bool {
        self.running.contains_key(&id) || self.kept.contains(&id)
    }

    pub fn tunnels(&self) -> impl Iterator<Item = (ConnectionId, &Tunnel)> {
        self.running.iter().map(|(&id, running)| (id, &running.tunnel))
    }

    /// The running connections that an IKE SA of this name is for. One may date from before they shared it.
    pub fn sharing<'a>(&'a self, ike_name: &'a str) -> impl Iterator<Item = ConnectionId> + 'a {
        let is_for = move |running: &Running| {
            ike_name.starts_with(&running.ike_name) || ike_name.starts_with(&running.own_ike_name)
        };
        self.running.iter().filter(move |(_, running)| is_for(running)).map(|(&id, _)| id)
    }

    /// The running connections, by their IKE name.
    pub fn by_peer(&self) -> BTreeMap<&str, Vec<ConnectionId>> {
        let mut peers = BTreeMap::<_, Vec<_>>::new();
        for (&id, running) in &self.running {
            peers.entry(running.ike_name.as_str()).or_default().push(id);
        }
        peers
    }

    /// The daemon's definitions of connections that are no longer wanted.
    pub fn unwanted<'a>(&self, state: &'a State) -> impl Iterator<Item = &'a Definition> {
        state.definitions.iter().filter(|each| each.owner.is_some_and(|id| !self.wants(id)))
    }

    /// Whether the daemon is asking for a child under this connection's name, or that of its IKE SA.
    pub fn is_negotiating(&self, state: &State, id: ConnectionId) -> bool {
        state.pending.iter().any(|name| owner(name) == Some(id) || self.sharing(name).any(|each| each == id))
    }
}

#[cfg(test)]
pub mod examples {
    use super::*;
    use crate::model::{Settings, examples::*};

    /// Connections are numbered from 1.
    pub fn selection(all: &[Settings]) -> Selection {
        let running = |(n, settings): (u8, &Settings)| {
            (connection_id(n), Running::new("salt", connection_id(n), tunnel(settings.clone())))
        };
        Selection {
            salt: "salt".into(),
            running: (1..).zip(all).map(running).collect(),
            ..Selection::default()
        }
    }

    /// Another connection to the peer of `settings(1)`.
    pub fn sibling() -> Settings {
        Settings { subnets: settings(2).subnets, ..settings(1) }
    }
}
