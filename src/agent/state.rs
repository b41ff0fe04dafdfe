//! The one owner of all that the agent knows. `handle` changes it, `advance` acts on it, and `view` shows it.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{
    admission::Admission, fetch::Fetcher, journal::Journal, links::Links, passes::Passes, poll::Poll,
    report::Reporter, routers::RouterTable, transit_calls::TransitCalls,
};
use crate::model::{Entry, FenceCause, Profile, RouterId};

/// Every event handler logs under this name, which operators may have in `default_log_levels`.
pub(super) const LOGGER: &str = "neutron_ovn_vpn_agent::agent::state";

#[derive(Clone, Debug)]
pub struct Options {
    pub host: String,
    /// How often the routers and their ports are fetched without a cause. `None` means never.
    pub resync_interval: Option<Duration>,
    /// How often SAs are listed without a cause. Zero means never.
    pub poll_interval: Duration,
}

#[derive(Debug)]
pub struct Agent {
    pub(super) links: Links,
    pub(super) routers: RouterTable,
    pub(super) fetcher: Fetcher,
    pub(super) transit_calls: TransitCalls,
    pub(super) reporter: Reporter,
    pub(super) passes: Passes,
    pub(super) admission: Admission,
    pub(super) poll: Poll,
    pub(super) journal: Journal,
    /// Each router of the first answer has had its turn.
    pub(super) has_started: bool,
    pub(super) fences: BTreeMap<RouterId, FenceCause>,
    /// When a mover last brought a fetch for each of these routers.
    pub(super) asked_to_prepare: BTreeMap<RouterId, Instant>,
    /// How many routers have come from another chassis.
    pub(super) arrived: u64,
    pub(super) is_drained: bool,
    pub(crate) initiates_after_move: bool,
}

impl Agent {
    pub fn new(options: Options, now: Instant) -> Self {
        Self {
            links: Links::new(options.host, now),
            routers: RouterTable::default(),
            fetcher: Fetcher::new(options.resync_interval),
            transit_calls: TransitCalls::new(options.resync_interval),
            reporter: Reporter::new(),
            passes: Passes::default(),
            admission: Admission::default(),
            poll: Poll::new(options.poll_interval, now),
            journal: Journal::default(),
            has_started: false,
            fences: BTreeMap::new(),
            asked_to_prepare: BTreeMap::new(),
            arrived: 0,
            is_drained: false,
            initiates_after_move: false,
        }
    }

    pub(crate) fn take_journal(&mut self) -> Vec<Entry> {
        self.journal.take()
    }

    /// Call this before the first event.
    pub(crate) fn set_profile(&mut self, profile: Profile, now: Instant) {
        self.links.profile = profile;
        if profile == Profile::L3 {
            // Neither database is used, so nothing waits for one.
            self.links.switch.set_up(now);
            self.links.southbound.set_up(now);
        }
    }
}
