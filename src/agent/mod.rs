//! The pure core. It does no I/O and reads no clock, so each race is a unit test.
//!
//! The runtime passes events to `Agent::handle`, performs the effects of `Agent::advance`, and sleeps until
//! the next event or `Agent::deadline`. `lifecycle` says what each router is to this chassis, and `trust`
//! says how far the server's answers are believed.
//!
//! `Event` is a released type, and gains no variants. Other inputs go to `Agent::handle_notice`,
//! `Agent::handle_ownership` and `Agent::handle_namespace_change`.

mod admission;
mod advance;
mod announce;
mod daemon;
mod details;
mod events;
mod expected;
mod fetch;
mod freshness;
mod gateway;
mod handle;
mod hosted;
mod journal;
mod lifecycle;
mod links;
mod ownership;
mod passes;
mod poll;
mod report;
mod restarts;
mod routers;
mod state;
mod tracker;
mod transit;
mod transit_calls;
mod trust;
mod view;

#[cfg(test)]
mod tests;

pub use events::{Effect, Event, Trace};
pub use state::{Agent, Options};
pub(crate) use tracker::ResetOutcome;
