//! OpenStack's OVN VPN agent. `docs/architecture.md` explains how the modules fit together.

pub mod heartbeat;
pub mod model;
pub mod ovsdb;
pub mod retry;
pub mod rpc;
pub mod tls;
