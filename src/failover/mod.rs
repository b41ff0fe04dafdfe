//! Moving routers between chassis, and making sure that only one sends for each.
//!
//! - `mover` moves one router, for the commands and for `survivor`, which takes over from a dead chassis.
//! - `suspicion` and `placement` decide who is dead and who gets what.
//! - `guard` silences a router that another chassis may have, as `signs` decides.
//! - `drained` is the mark of a chassis that is to get no router.

pub mod drained;
mod guard;
mod mover;
pub mod placement;
mod signs;
mod survivor;
mod suspicion;

pub use guard::guard;
pub use mover::{Mover, Peers};
#[cfg(test)]
pub use signs::{Round, Signs};
pub use survivor::Survivor;
