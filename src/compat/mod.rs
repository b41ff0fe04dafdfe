//! Fronts that keep the names and signatures of released versions working. The agent itself needs none of them.

pub(crate) mod agent;
pub(crate) mod drivers;
mod events;
mod router;

pub(crate) use events::notify_through;
