//! Fronts that keep the names and signatures of released versions working. The agent itself needs none of them.

pub(crate) mod agent;
mod events;
mod router;

pub(crate) use events::notify_through;
