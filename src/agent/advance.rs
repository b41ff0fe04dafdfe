//! Turns the state into effects, and says when to look again.

use std::time::Instant;

use super::{daemon::Activity, events::Effect, hosted::Permissions, state::Agent};
use crate::model::{Depth, Profile};

impl Agent {
    /// Returns everything that is due. Each effect must be answered with its event.
    pub fn advance(&mut self, now: Instant) -> Vec<Effect> {
        let mut effects = Vec::new();
        if self.fetcher.start(&self.links, now) {
            effects.push(Effect::Fetch);
        }
        let is_ovn = self.links.profile == Profile::Ovn;
        if self.fetcher.start_announcement(now) && is_ovn {
            effects.push(Effect::Announce);
        }
        if self.poll.start(now) {
            self.poll_daemons();
        }
        self.review_woken_routers(&mut effects, now);
        while let Some(id) = self.admission.admit(now) {
            self.passes.request(id, Depth::Tunnels);
        }
        if !self.has_started && self.fetcher.last_answer.is_some() {
            self.has_started = self.routers.all_hosted().all(|(_, hosted)| hosted.has_had_turn());
        }
        self.start_passes(&mut effects, now);
        if is_ovn {
            self.start_transit_calls(&mut effects, now);
        }
        self.start_report(&mut effects, now);
        effects
    }

    fn poll_daemons(&mut self) {
        for (id, hosted) in self.routers.all_hosted() {
            if hosted.daemon.is_answering() && hosted.activity == Activity::Busy {
                self.passes.request(id, Depth::Tunnels);
            }
        }
    }

    fn review_woken_routers(&mut self, effects: &mut Vec<Effect>, now: Instant) {
        for (id, hosted) in self.routers.all_hosted_mut().filter(|(_, hosted)| hosted.is_awake(now)) {
            // A router that has lost its gateway may have moved, which the fetch under way will show.
            let may_have_moved =
                hosted.lacks_gateway() && !self.fetcher.is_fresh() && self.links.is_neutron_answering();
            if hosted.speaks() && !may_have_moved {
                hosted.update_verdicts(id, &self.links, self.passes.failures(id), now);
                self.journal.collect(hosted);
                self.reporter.mark_changed(id);
            }
            for (&connection, tracker) in &mut hosted.trackers {
                if let Some(name) = tracker.start_lookup(now) {
                    effects.push(Effect::Resolve(id, connection, name));
                }
            }
            if !hosted.awaits_peer() {
                self.admission.end_turn(id);
            }
            let demand = if self.passes.is_running(id) { None } else { hosted.demand(&self.links, now) };
            self.admission.set_demand(id, demand, now);
            hosted.sleep(&self.links, now);
        }
    }

    fn start_passes(&mut self, effects: &mut Vec<Effect>, now: Instant) {
        for (id, depth) in self.passes.start(now) {
            let permissions = Permissions {
                may_initiate: self.admission.take_permit(id),
                is_confirmed: self.links.is_neutron_answering() && self.routers.lifecycle(id).is_listed(),
            };
            effects.push(match self.routers.hosted_mut(id) {
                Some(hosted) => Effect::Converge(hosted.start_pass(id, depth, permissions, &self.links, now)),
                None => Effect::TearDown(id),
            });
        }
    }

    /// An answer can cost a pass, so none is asked for while passes queue up, as when a restart has many
    /// daemons to adopt.
    fn start_transit_calls(&mut self, effects: &mut Vec<Effect>, now: Instant) {
        if self.links.can_call && self.fetcher.last_answer.is_some() && !self.passes.is_backlogged() {
            let routers = self.transit_calls.start(&mut self.routers, now);
            effects.extend(routers.into_iter().map(Effect::FetchTransit));
        }
    }

    fn start_report(&mut self, effects: &mut Vec<Effect>, now: Instant) {
        if !self.links.can_call || !self.fetcher.is_fresh() {
            return;
        }
        // A tunnel that waits for the server matters more than a status, and fewer reports cost it less.
        if self.transit_calls.is_holding_up_tunnels(&self.routers) && self.reporter.may_wait(now) {
            return;
        }
        effects.extend(self.reporter.start(&self.routers, &self.fences, now).map(Effect::Report));
    }

    /// Returns when `advance` next has work if no event comes. Whatever is overdue after an `advance` at `now`
    /// waits for an event.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let routers = self.routers.all_hosted().flat_map(|(_, hosted)| hosted.deadlines());
        let own = [
            self.fetcher.deadline(&self.links),
            self.fetcher.announcer.deadline(),
            self.passes.deadline(),
            self.admission.deadline(),
            self.poll.deadline(),
        ];
        routers.chain(own).chain(self.reporter.deadlines()).flatten().filter(|&at| at > now).min()
    }

    /// Returns whether a pass that lists some router's SAs is waiting or running.
    pub fn is_looking(&self) -> bool {
        self.passes.has_tunnels_pass()
    }
}
