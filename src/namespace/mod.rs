//! One `qvpn-<router>` network namespace: its ports, addresses, routes, firewall and processes.
//!
//! Nothing here remembers what it did. Every pass reads the kernel and Open vSwitch again.

mod apply;
mod drift;
mod firewall;
mod mtu;
mod netns;
mod network;
mod observe;
mod plan;
mod ports;
mod processes;
mod raw;
mod spawn;
mod sysctl;

pub use drift::DriftWatch;
pub use netns::Namespace;
pub use network::{Converged, Network};
pub use processes::{daemons, reap, routers_with_daemons, stop_daemons};
pub use spawn::{Launch, find_program};
