//! Fronts that keep the names and signatures of released versions working. The agent itself needs none of them.

pub(crate) mod agent;
pub(crate) mod drivers;
mod events;
pub(crate) mod observe;
mod router;
mod unwind_safety;

pub(crate) use events::notify_through;
