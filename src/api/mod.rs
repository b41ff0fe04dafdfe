//! Neutron's REST API, which alone can move a router, and Keystone, which guards it.
//!
//! `credentials` says who we are, `keystone` turns that into a token, `client` makes the requests, and `scheduler`
//! and `lookup` have the few that we need.

mod client;
mod credentials;
mod http;
mod keystone;
mod lookup;
mod scheduler;

pub use client::Api;
pub use credentials::{Credentials, OPTION_NAMES};
#[cfg(test)]
pub use scheduler::VpnPort;
pub use scheduler::{Scheduler, VpnAgent};
