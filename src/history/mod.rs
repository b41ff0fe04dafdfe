//! What has happened to each connection, in an SQLite database that outlives the agent and the router.
//!
//! The agent's `history` thread is the only writer. Commands read the file themselves, so they need no agent.

mod availability;
mod database;
mod pruning;
mod reader;
mod recorder;
#[cfg(test)]
mod tests;
mod writer;

pub use availability::{Availability, Slice};
pub use reader::{Event, Reader, Report};
pub use recorder::Recorder;
