//! Subcommands and their flags. The comments are the help and the manual page.

use std::{path::PathBuf, time::Duration};

use clap::{Parser, Subcommand, value_parser};
use jiff::Timestamp;

use super::values::{parse_duration, parse_since};
use crate::{config::Arguments, observe::peer_config::Format};

/// Turns Neutron's VPNaaS objects into IPsec tunnels on an OVN gateway chassis, or beside an L3 agent.
///
/// Without a subcommand, the agent runs in the foreground. SIGTERM ends it and leaves the tunnels up.
/// SIGHUP reloads the log's settings and resynchronises.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub arguments: Arguments,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Ask(Request),
    #[command(flatten)]
    Relocate(Relocation),
    /// Let a drained chassis be given routers again
    Undrain {
        #[command(flatten)]
        arguments: Arguments,
    },
    /// Validate the configuration, and say which options have no effect
    CheckConfig {
        /// Print the effective values
        #[arg(long)]
        json: bool,
        /// Do not mask passwords
        #[arg(long)]
        show_secrets: bool,
        /// Also check this host's daemon, kernel and servers, without changing anything
        #[arg(long, conflicts_with = "json")]
        host: bool,
        #[command(flatten)]
        arguments: Arguments,
    },
    /// Stop every IPsec daemon, so that the Python agent can start again
    Release {
        #[command(flatten)]
        arguments: Arguments,
    },
    /// Keep tunnels through NAT receiving while the agent's container is replaced; it runs until SIGTERM
    HoldNatPorts,
    /// Write the manual pages, one for each subcommand, into a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
    /// Print a shell's completions
    #[command(hide = true)]
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum Request {
    /// Show the agent's links and each connection, with the reason if it is down
    Status(StatusOptions),
    /// Exit with 0 if the agent is ready
    Health {
        /// Ask only whether its loop responds, whatever else is down
        #[arg(long)]
        liveness: bool,
        #[command(flatten)]
        arguments: Arguments,
    },
    /// List what has happened to the connections, and sum up their availability
    History(HistoryOptions),
    /// Show a connection's recent IKE messages, and those around each failure
    Logs {
        /// Go on printing messages as they come
        #[arg(short, long)]
        follow: bool,
        #[command(flatten)]
        target: OneConnection,
    },
    /// Walk a connection's path, and name the likeliest cause of its trouble and who can mend it
    Diagnose {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        target: OneConnection,
    },
    /// End one connection's SAs and negotiate them anew
    Reset(OneConnection),
    /// Print the settings for a connection's far end, without the key
    PeerConfig(PeerConfigOptions),
    /// Write the IKE and ESP packets of a connection's peer to a pcap file
    Capture(CaptureOptions),
    /// Write the evidence for a ticket, without any key or password, to a .tar.gz file
    SupportBundle {
        /// Cover only this connection, and nothing of another project's
        connection: Option<String>,
        /// The file to write, or - for standard output
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        #[command(flatten)]
        arguments: Arguments,
    },
    /// Replace the IPsec daemons one at a time, and stop at the first router that does not come back
    RestartDaemons(Restart),
}

#[derive(clap::Args)]
pub struct StatusOptions {
    /// Show only the connections with this name, peer address, or own, router's, service's or project's id
    #[arg(value_name = "ROUTER or CONNECTION")]
    pub word: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Show only the connections that are not ACTIVE
    #[arg(long)]
    pub down: bool,
    /// Print it again every two seconds
    #[arg(long)]
    pub watch: bool,
    #[command(flatten)]
    arguments: Arguments,
}

#[derive(clap::Args)]
pub struct HistoryOptions {
    /// Show only the connections with this name, peer address, or own, router's, service's or project's id
    #[arg(value_name = "CONNECTION")]
    pub word: Option<String>,
    /// How far to go back, such as 12h or 30d, or from when, such as "2026-12-01 03:00"
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = parse_since)]
    pub since: Timestamp,
    /// List at most this many events: the latest, and rekeys only if there is room
    #[arg(long, value_name = "EVENTS", default_value_t = 1000)]
    pub limit: u32,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    arguments: Arguments,
}

#[derive(clap::Args)]
pub struct PeerConfigOptions {
    /// Print only the file for strongSwan's swanctl
    #[arg(long, conflicts_with_all = ["format", "template"])]
    pub swanctl: bool,
    /// Print the configuration for this kind of peer, with a placeholder for the key
    #[arg(long, conflicts_with = "template")]
    pub format: Option<Format>,
    /// Render this Jinja template, whose variables are what --format json prints
    #[arg(long, value_name = "FILE")]
    pub template: Option<PathBuf>,
    #[command(flatten)]
    pub target: OneConnection,
}

#[derive(clap::Args)]
pub struct CaptureOptions {
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// Stop after this long, at most an hour
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    pub duration: Duration,
    /// Stop before the file is larger than this
    #[arg(long, value_name = "MIB", default_value_t = 10, value_parser = value_parser!(u16).range(1..=1024))]
    pub max_size: u16,
    #[command(flatten)]
    pub target: OneConnection,
}

#[derive(Subcommand)]
pub enum Relocation {
    /// Move every router away and keep new ones off; exit with 0 if the chassis is then safe to reboot
    Drain {
        /// Move them all to this host, and not to those that have the fewest
        #[arg(long, value_name = "HOST")]
        to: Option<String>,
        #[command(flatten)]
        options: MoveOptions,
    },
    /// Move one router, with its ports, to another chassis
    Move {
        /// The router's id or the start of it, or a name, a peer address or an id of a connection that it has
        router: String,
        /// The host of the chassis that is to have it
        #[arg(long, value_name = "HOST")]
        to: String,
        #[command(flatten)]
        options: MoveOptions,
    },
    /// Move routers until the chassis that are alive differ by at most one
    Rebalance {
        #[command(flatten)]
        options: MoveOptions,
    },
}

#[derive(clap::Args)]
pub struct MoveOptions {
    /// Say what would move, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Take the credentials from this cloud in clouds.yaml, and not from OS_ variables or the configuration
    #[arg(long, value_name = "CLOUD")]
    pub os_cloud: Option<String>,
    #[command(flatten)]
    pub arguments: Arguments,
}

impl Relocation {
    pub fn options(&self) -> &MoveOptions {
        match self {
            Self::Drain { options, .. } | Self::Move { options, .. } | Self::Rebalance { options } => options,
        }
    }
}

#[derive(clap::Args)]
pub struct Restart {
    /// A router's id, or a name, a peer address or an id of a connection that it has; without one, every router
    pub router: Option<String>,
    /// Replace only the daemons whose code has been replaced on disk, or that predate the sandbox
    #[arg(long)]
    pub stale: bool,
    /// Seconds that each router gets to come back
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    pub timeout: u64,
    #[command(flatten)]
    arguments: Arguments,
}

#[derive(clap::Args)]
pub struct OneConnection {
    /// The connection's id or the start of it, its name, its peer's address, or its router's, service's or project's id
    pub connection: String,
    #[command(flatten)]
    arguments: Arguments,
}

impl Request {
    pub fn arguments(&self) -> &Arguments {
        match self {
            Self::Status(StatusOptions { arguments, .. })
            | Self::Health { arguments, .. }
            | Self::History(HistoryOptions { arguments, .. })
            | Self::SupportBundle { arguments, .. } => arguments,
            Self::Logs { target, .. }
            | Self::Diagnose { target, .. }
            | Self::Reset(target)
            | Self::PeerConfig(PeerConfigOptions { target, .. })
            | Self::Capture(CaptureOptions { target, .. }) => &target.arguments,
            Self::RestartDaemons(restart) => &restart.arguments,
        }
    }
}
