//! OpenStack's OVN VPN agent.
//!
//! `docs/development/architecture.md` explains how the modules fit together.

pub mod agent;
mod allocator;
mod api;
pub mod cli;
mod compat;
pub mod config;
mod diagnosis;
pub mod drivers;
mod failover;
pub mod heartbeat;
mod history;
mod keepalive;
pub mod logging;
pub mod model;
pub mod namespace;
pub mod observe;
pub mod ovsdb;
mod preflight;
pub mod restore;
pub mod retry;
pub mod router;
pub mod rpc;
pub mod runtime;
pub mod storage;
pub mod tls;
mod vici;

#[cfg(test)]
#[path = "../tests/contract/mod.rs"]
mod contract;
