//! The pure core. It does no I/O and reads no clock, so each race is a unit test.
//!
//! The runtime passes events to `Agent::handle`, performs the effects of `Agent::advance`, and sleeps until
//! the next event or `Agent::deadline`.

mod admission;
mod advance;
mod announce;
mod attempts;
mod doubt;
mod events;
mod fetch;
mod hosted;
mod links;
mod lookup;
mod passes;
mod report;
mod state;
mod tracker;
mod view;

#[cfg(test)]
mod tests;

pub use events::{Effect, Event, Trace};
pub use state::{Agent, Options};
