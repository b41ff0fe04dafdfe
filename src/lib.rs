//! OpenStack's OVN VPN agent. `docs/architecture.md` explains how the modules fit together.

pub mod config;
pub mod heartbeat;
pub mod logging;
pub mod model;
pub mod ovsdb;
pub mod retry;
pub mod rpc;
pub mod tls;
