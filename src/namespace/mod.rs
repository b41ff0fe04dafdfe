//! One `qvpn-<router>` network namespace, with a folder for each job.
//!
//! - `netns` creates, enters and removes the namespace.
//! - `network` gives it OVN's ports, its addresses and routes, and its firewall.
//! - `processes` starts, finds and stops the programs in it.
//! - `xfrm` reaches the kernel's IPsec SAs and policies in it.
//!
//! Nothing here remembers what it did. Every pass reads the kernel and Open vSwitch again.

mod netlink;
mod netns;
mod network;
mod processes;
mod xfrm;

pub use netns::Namespace;
pub use network::{Converged, DriftWatch, Network};
pub use processes::{Launch, daemons, find_program, reap, routers_with_daemons, stop_daemons};
