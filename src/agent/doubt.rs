//! How much to believe when the server lists no router at all.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::links::Links;
use crate::model::RouterId;

/// How long the server must go on answering `[]` before running tunnels are given up.
pub const DOUBT: Duration = Duration::from_secs(40);
/// Between fetches while a cast has named a router that no answer lists.
const EXPECTANT_PAUSE: Duration = Duration::from_secs(3);

/// What it means that a router is not in an answer.
#[derive(Debug, PartialEq)]
pub enum Absence {
    Gone,
    /// Only these are gone, and with `idle` those that carry nothing. The others are held.
    Doubtful {
        gone: BTreeSet<RouterId>,
        idle: bool,
    },
}

impl Absence {
    pub const MEANINGLESS: Self = Self::Doubtful { gone: BTreeSet::new(), idle: false };
}

#[derive(Debug, Default)]
pub struct Doubt {
    /// When the present run of `[]` began, within an unbroken registration.
    empty_since: Option<Instant>,
    /// Let go since the last answer that listed anything, so a further cast about them is no surprise.
    dropped: BTreeSet<RouterId>,
    /// Until then, a server process that lags behind the Southbound database may be hiding a new router.
    expects_until: Option<Instant>,
    /// An answer since the last registration showed that the server knows us.
    is_confirmed: bool,
}

impl Doubt {
    /// The next `[]` may come from a worker that has not heard of us.
    pub fn unconfirm(&mut self) {
        self.is_confirmed = false;
    }

    pub fn let_go(&mut self, router: RouterId) {
        self.dropped.insert(router);
    }

    /// An answer has listed something.
    pub fn dispel(&mut self) {
        *self = Self { is_confirmed: true, ..Self::default() };
    }

    /// For every `[]`. Casts had `named` routers when the fetch `began`; this host has those `held`.
    pub fn heard_nothing(
        &mut self,
        began: Instant,
        named: &BTreeSet<RouterId>,
        held: &BTreeSet<RouterId>,
        links: &Links,
        now: Instant,
    ) {
        let registered = links.surely_registered_since().filter(|&since| since <= began);
        self.empty_since = registered
            .map(|registered| self.empty_since.filter(|&since| since >= registered).unwrap_or(began));
        if named.iter().any(|router| !held.contains(router) && !self.dropped.contains(router)) {
            self.expects_until = Some(now + DOUBT);
        }
    }

    /// Then for a `[]` from a server that should know us. It also says when to ask again.
    pub fn weigh(
        &mut self,
        began: Instant,
        named: BTreeSet<RouterId>,
        held: &BTreeSet<RouterId>,
        now: Instant,
    ) -> (Absence, Option<Instant>) {
        self.dropped.extend(held);
        let expectant = self.expects_until.filter(|&until| now < until).map(|_| now + EXPECTANT_PAUSE);
        let since = self.empty_since;
        if since.is_some_and(|since| began - since >= DOUBT) {
            (self.empty_since, self.is_confirmed) = (None, true);
            return (Absence::Gone, expectant);
        }
        if self.is_confirmed && held.is_subset(&named) {
            self.empty_since = None;
        }
        let ask_again = expectant.into_iter().chain(self.empty_since.map(|since| since + DOUBT)).min();
        (Absence::Doubtful { gone: named, idle: since.is_some() }, ask_again)
    }
}
