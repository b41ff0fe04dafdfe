//! Subcommands and their flags. The comments are the help and the manual page.

use clap::{Parser, Subcommand};

use crate::config::Arguments;

/// Turns Neutron's VPNaaS objects into IPsec tunnels on an OVN gateway chassis.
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
    Manual { folder: std::path::PathBuf },
    /// Print a shell's completions
    #[command(hide = true)]
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum Request {
    /// Show the agent's links and each connection, with the reason if it is down
    Status {
        /// A router's or a connection's id, or the start of one
        #[arg(value_name = "ROUTER or CONNECTION")]
        id: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        arguments: Arguments,
    },
    /// Exit with 0 if the agent is ready
    Health {
        /// Ask only whether its loop responds, whatever else is down
        #[arg(long)]
        liveness: bool,
        #[command(flatten)]
        arguments: Arguments,
    },
    /// Show a connection's recent IKE messages
    Logs(OneConnection),
    /// End one connection's SAs and negotiate them anew
    Reset(OneConnection),
    /// Print the settings for a connection's far end, without the key
    PeerConfig {
        /// Print only the file for strongSwan's swanctl
        #[arg(long)]
        swanctl: bool,
        #[command(flatten)]
        target: OneConnection,
    },
    /// Replace the IPsec daemons one at a time, and stop at the first router that does not come back
    RestartDaemons(Restart),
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
        /// The router's id, or the start of it
        router: String,
        /// The host of the chassis that is to have it
        #[arg(long, value_name = "HOST")]
        to: String,
        #[command(flatten)]
        options: MoveOptions,
    },
    /// Move routers until every chassis that is alive has as many as the others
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
    /// A router's id, or the start of it; without one, every router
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
    /// The connection's id, or the start of it
    pub connection: String,
    #[command(flatten)]
    arguments: Arguments,
}

impl Request {
    pub fn arguments(&self) -> &Arguments {
        match self {
            Self::Status { arguments, .. } | Self::Health { arguments, .. } => arguments,
            Self::Logs(target) | Self::Reset(target) | Self::PeerConfig { target, .. } => &target.arguments,
            Self::RestartDaemons(restart) => &restart.arguments,
        }
    }
}
