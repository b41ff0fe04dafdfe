//! Which connections a line of the daemon's log concerns, and whose failure it shows. No I/O.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use crate::{
    drivers::{
        events::{LogLine, Meaning},
        names,
        selection::Selection,
    },
    model::{ConnectionId, DpdAction, Failure, Notice, Reason, Tunnel, owner},
};

/// Anyone on the Internet can make a daemon begin an IKE SA.
const MAX_FOLLOWED: usize = 256;
/// A request may go unanswered this long without DPD, which is strongSwan's own default.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(165);

/// What earlier lines said of each IKE SA.
#[derive(Default)]
pub struct Exchanges(BTreeMap<u64, Exchange>);

#[derive(Default)]
struct Exchange {
    is_half_open: bool,
    initiator: Option<IpAddr>,
    asking_for: Option<ConnectionId>,
    unanswered_since: Option<Instant>,
}

pub struct Reading {
    pub notices: Vec<Notice>,
    /// The peer has been silent for the connection's DPD timeout.
    pub has_timed_out: bool,
}

impl Exchanges {
    /// `now` is given if the agent applies DPD timeouts.
    pub fn read(&mut self, line: &LogLine, selection: &Selection, now: Option<Instant>) -> Reading {
        let mut without_history = Exchange::default();
        let exchange = line.ike.map_or(&mut without_history, |ike| self.follow(ike));
        let mut reason = exchange.note(&line.meaning);
        let concerned = concerned(selection, &line.name, exchange.initiator);

        let mut has_timed_out = false;
        if let (Meaning::Retransmit(_), Some(now)) = (&line.meaning, now) {
            let since = *exchange.unanswered_since.get_or_insert(now);
            has_timed_out = now - since >= timeout(selection, &concerned);
        }
        if has_timed_out {
            exchange.unanswered_since = None;
            reason = reason.or(Some(exchange.silence()));
        }
        let only = match reason {
            Some(Reason::NoEspProposal | Reason::SelectorsRefused | Reason::LocalFailure) => {
                line.connection.or(exchange.asking_for.take())
            }
            _ => None,
        };

        let mut notices = Vec::new();
        for id in concerned {
            if line.connection.is_none_or(|about| about == id) {
                notices.push(Notice::Logged(id, line.text.clone()));
            }
            if let Some(reason) = reason.filter(|_| only.is_none_or(|only| only == id)) {
                notices.push(Notice::Failed(id, Failure { reason, words: line.text.clone() }));
            }
        }
        Reading { notices, has_timed_out }
    }

    /// A flood of new SAs pushes out the oldest, but last of all those whose timeout is running.
    fn follow(&mut self, ike: u64) -> &mut Exchange {
        if self.0.len() >= MAX_FOLLOWED && !self.0.contains_key(&ike) {
            let oldest = self.0.iter().min_by_key(|(_, exchange)| exchange.unanswered_since.is_some());
            if let Some((&oldest, _)) = oldest {
                self.0.remove(&oldest);
            }
        }
        self.0.entry(ike).or_default()
    }
}

impl Exchange {
    /// Returns the failure that the line shows.
    fn note(&mut self, meaning: &Meaning) -> Option<Reason> {
        match *meaning {
            Meaning::Initiating => self.is_half_open = true,
            Meaning::InitiatedBy(address) => self.initiator = Some(address),
            Meaning::Established => self.is_half_open = false,
            Meaning::AskingForChild(connection) => self.asking_for = Some(connection),
            Meaning::Retransmit(1) => self.unanswered_since = None,
            Meaning::Retransmit(2) if self.is_half_open => return Some(Reason::NoResponse),
            Meaning::Failed(Reason::DeadPeer) => return Some(self.silence()),
            Meaning::Failed(reason) => return Some(reason),
            Meaning::Retransmit(_) | Meaning::Chatter | Meaning::Other => {}
        }
        None
    }

    fn silence(&self) -> Reason {
        if self.is_half_open { Reason::NoResponse } else { Reason::DeadPeer }
    }
}

/// The connections that may be on the IKE SA of this name.
fn concerned(selection: &Selection, name: &str, initiator: Option<IpAddr>) -> Vec<ConnectionId> {
    let all_that = |is_meant: &dyn Fn(&Tunnel) -> bool| {
        selection.tunnels().filter(|(_, tunnel)| is_meant(tunnel)).map(|(id, _)| id).collect()
    };
    if name.starts_with(names::IKE_PREFIX) {
        return selection.sharing(name).collect();
    }
    let Some(id) = owner(name) else { return all_that(&|tunnel| Some(tunnel.peer) == initiator) };
    // An IKE SA from `ipsec.conf` is named after the connection that began it.
    let Some(own) = selection.running.get(&id).map(|running| &running.tunnel) else { return Vec::new() };
    all_that(&|other| {
        own.peer == other.peer && own.settings.ike == other.settings.ike && own.has_identities_of(other)
    })
}

/// The DPD timeout counts from the peer's last packet, and the first probe goes out one interval after that.
fn timeout(selection: &Selection, concerned: &[ConnectionId]) -> Duration {
    let all = concerned.iter().map(|id| selection.running[id].tunnel.settings.dpd);
    let probing = all.filter(|dpd| dpd.action != DpdAction::Disabled);
    let seconds = probing.map(|dpd| dpd.timeout.saturating_sub(dpd.interval).max(2)).min();
    seconds.map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.into()))
}
