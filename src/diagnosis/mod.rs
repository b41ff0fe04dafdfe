//! Walks a connection's path, and names the likeliest cause of its trouble. No I/O.
//!
//! Each step looks at the `Facts` alone. The steps are in the order in which one fault hides the next, so the first
//! that finds a fault has the cause.

mod chassis;
mod negotiation;
mod report;
#[cfg(test)]
mod tests;
mod traffic;

use jiff::Timestamp;

pub use self::report::Diagnosis;
use self::report::{Mender, Step, Suspect};
use crate::{
    history::Event,
    model::{
        ConnectionDetails, KernelSa, Path, Warning, WarningKind,
        snapshot::{ConnectionState, RouterState},
    },
    observe::Overview,
};

pub struct Facts<'a> {
    pub overview: &'a Overview,
    pub router: &'a RouterState,
    pub connection: &'a ConnectionState,
    pub details: &'a ConnectionDetails,
    /// This and `kernel_sas` are an error if the namespace could not be entered.
    pub path: Result<Path, String>,
    pub kernel_sas: Result<Vec<KernelSa>, String>,
    /// The drops of the last hour, the oldest first.
    pub drops: Vec<Event>,
    pub now: Timestamp,
}

impl Facts<'_> {
    fn warning(&self, kind: WarningKind) -> Option<&Warning> {
        self.overview.warnings_of(self.connection.id).iter().find(|warning| warning.kind == kind)
    }
}

pub fn diagnose(facts: &Facts) -> Diagnosis {
    let mut steps = vec![
        chassis::settings(facts),
        chassis::daemon(facts),
        chassis::ports(facts),
        chassis::gateway(facts),
        negotiation::strangers(facts),
        negotiation::ike(facts),
        negotiation::subnets(facts),
        negotiation::pairs(facts),
        traffic::discards(facts),
        traffic::packets(facts),
        traffic::mtu(facts),
        traffic::stability(facts),
    ];
    // This doubt is about the whole cloud, so any about the connection itself comes first.
    steps.extend(chassis::ovn_release(facts));
    Diagnosis::new(facts.connection, steps)
}
