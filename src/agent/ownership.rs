//! Routers that are coming, going, or may have gone, and what the tasks beside the core are told of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::{Duration, Instant},
};

use tracing::info;

use super::{
    hosted::Hosted,
    lifecycle::{Change, Lifecycle},
    state::{Agent, LOGGER},
};
use crate::model::{self, ChangeKind, Ownership, OwnershipEvent, PeerRequest, RouterId};

/// A router whose move is interrupted carries on for this long. The fetch that follows then takes it back.
const LONGEST_MOVE: Duration = Duration::from_secs(60);
/// A mover asks many times a second whether a router is ready, and each fetch is a write.
const BETWEEN_FETCHES: Duration = Duration::from_secs(2);

impl Agent {
    pub(crate) fn handle_ownership(&mut self, event: OwnershipEvent, now: Instant) {
        match event {
            OwnershipEvent::Asked(PeerRequest::Ping) => {}
            OwnershipEvent::Asked(PeerRequest::Keep(id)) => {
                if let Some(hosted) = self.routers.hosted_mut(id) {
                    info!(target: LOGGER, router = %id, "the router is about to move away");
                    hosted.kept_until = Some(now + LONGEST_MOVE);
                }
            }
            OwnershipEvent::Asked(PeerRequest::Prepare(id)) => {
                self.asked_to_prepare.retain(|_, at| now < *at + BETWEEN_FETCHES);
                if !self.routers.lifecycle(id).is_listed() && !self.asked_to_prepare.contains_key(&id) {
                    self.asked_to_prepare.insert(id, now);
                    self.expect_routers(vec![id], now);
                }
            }
            OwnershipEvent::Fenced(id, Some(cause)) => {
                if self.fences.insert(id, cause).is_none() {
                    self.fetcher.mark_stale(now);
                }
            }
            OwnershipEvent::Fenced(id, None) => {
                if let Some((_, hosted)) = self.fences.remove(&id).zip(self.routers.hosted_mut(id)) {
                    hosted.retry_now(now);
                    hosted.wake(now);
                }
            }
            OwnershipEvent::Drained(is_drained) => self.is_drained = is_drained,
            OwnershipEvent::PortHosts(id, hosts) => {
                if let Some(hosted) = self.routers.hosted_mut(id) {
                    hosted.port_hosts = hosts;
                }
            }
        }
    }

    pub(super) fn expect_routers(&mut self, routers: Vec<RouterId>, now: Instant) {
        self.fetcher.cast_received(routers, now);
        self.fetcher.mark_unproven();
    }

    /// The router comes from another chassis, which may still overwrite its status.
    pub(super) fn on_arrival(&mut self, id: RouterId, now: Instant) {
        let Some(hosted) = self.routers.hosted_mut(id) else { return };
        info!(target: LOGGER, router = %id, "the router has been given to this chassis");
        self.arrived += 1;
        self.reporter.repeat_later(id, now);
        for tracker in hosted.trackers.values_mut() {
            tracker.may_initiate_once = self.initiates_after_move;
            let change = model::Change::Act(ChangeKind::Move, "its router has come to this chassis".into());
            tracker.continuity.changes.push((now, change));
        }
    }

    /// A router that is still listed when its time is up has stayed. A later omission is no part of that move.
    pub(super) fn forget_abandoned_moves(&mut self, now: Instant) {
        for id in Vec::from_iter(self.routers.ids_where(Lifecycle::is_listed)) {
            if let Some(hosted) = self.routers.hosted_mut(id) {
                hosted.kept_until.take_if(|until| *until <= now);
            }
        }
    }

    /// Returns true, and leaves the router running, if it is being moved and its ports are still here.
    pub(super) fn keep_while_moving(&mut self, id: RouterId, now: Instant) -> bool {
        let has_ports = |hosted: &&Hosted| hosted.ports_are_bound(&self.links);
        let until = self.routers.hosted(id).filter(has_ports).and_then(|hosted| hosted.kept_until);
        let Some(until) = until.filter(|&until| now < until) else { return false };
        self.routers.apply(id, Change::Omitted, now);
        self.fetcher.mark_named([id]);
        self.fetcher.request(until);
        true
    }

    pub(crate) fn is_fenced(&self, id: RouterId) -> bool {
        self.fences.contains_key(&id)
    }

    /// A fetch would bind every unscheduled router, so a drained chassis that has none does without it.
    pub(crate) fn must_skip_fetch(&self) -> bool {
        self.is_drained
            && self.routers.ids_where(Lifecycle::is_held).next().is_none()
            && !self.fetcher.has_cause()
    }

    pub(crate) fn ownership(&self) -> Ownership {
        let links = &self.links;
        let is_in_touch = links.southbound.is_up() && links.broker.is_up() && self.fetcher.is_fresh();
        let can_take_routers = links.southbound.is_up() && links.can_call && !self.is_drained;
        // The main loop calls this at each turn, and a set is made faster from a sorted list than one by one.
        let [mut confirmed, mut doubted, mut prepared, mut unbound] = [const { Vec::new() }; 4];
        let mut gateways = BTreeMap::new();
        for (id, lifecycle) in self.routers.iter().filter(|(_, lifecycle)| lifecycle.is_held()) {
            let Lifecycle::Listed(hosted) = lifecycle else {
                doubted.push(id);
                continue;
            };
            if is_in_touch { &mut confirmed } else { &mut doubted }.push(id);
            let Some(transit) = hosted.transit.details.as_ref().filter(|_| hosted.daemon.is_set_up()) else {
                continue;
            };
            prepared.push(id);
            if !hosted.ports_are_bound(links) {
                unbound.push(id);
            } else if let Some(&IpAddr::V4(gateway)) =
                transit.default_gateways.iter().find(|each| each.is_ipv4())
            {
                gateways.entry(gateway).or_insert(id);
            }
        }
        let [confirmed, doubted, prepared, unbound] =
            [confirmed, doubted, prepared, unbound].map(BTreeSet::from_iter);
        Ownership { can_take_routers, confirmed, doubted, prepared, unbound, gateways }
    }
}
