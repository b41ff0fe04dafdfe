//! A router's network namespace, our own or the L3 agent's, with a folder for each job.
//!
//! - `netns` creates, enters and removes the namespace.
//! - `network` gives it OVN's ports, its addresses and routes, and its firewall.
//! - `processes` starts, confines, finds and stops the programs in it.
//! - `xfrm` reaches the kernel's IPsec SAs and policies in it, and `nat_ports` keeps those through NAT receiving.
//!
//! Nothing here remembers what it did. Every pass reads the kernel and Open vSwitch again.

mod nat_ports;
mod netlink;
mod netns;
mod network;
mod nft;
mod packet_queue;
mod processes;
mod xfrm;

pub use netns::Namespace;
pub use network::{Converged, DriftWatch, Network};
pub use processes::{Launch, daemons, find_program, reap, routers_with_daemons, stop_daemons};
pub(crate) use {
    nat_ports::NatPorts,
    netns::{in_scratch_namespace, watch_shared},
    network::{Answerer, ExternalPort, Prober, SharedNetwork, counters::read as read_counters},
    processes::{
        Inspection, Sandbox, has_stranded_daemon, is_daemon_busy, is_first_process, kill_daemons,
        remove_cgroup,
    },
    xfrm::{
        InheritedSa, Priority, Retirement, SaId, SettingsDigests, forget_missing_algorithms,
        missing_algorithm_for, missing_algorithms,
    },
};
