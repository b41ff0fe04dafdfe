//! Namespaces, their networks and their processes.

use std::{
    collections::BTreeSet,
    fmt::{Debug, Display},
    path::{Path, PathBuf},
    process::Output,
};

use anyhow::Result;
use neutron_ovn_vpn_agent::{
    config::PortOptions,
    model::{Job, RouterId, Transit},
    namespace::{self, Converged, DriftWatch, Launch, Namespace, Network},
    ovsdb::Switch,
};
use nix::unistd::Pid;

use super::{any, awaits};

structs! {
    Converged { ipv6: bool, unfinished: Option<anyhow::Error> }
}

functions! {
    Namespace::list() -> Result<Vec<RouterId>>;
    Namespace::open(RouterId) -> Result<Option<Namespace>>;
    Namespace::router(&Namespace) -> RouterId;
    Network::new(Switch, PortOptions) -> Result<Network>;
    DriftWatch::is_of(&DriftWatch, &Namespace) -> bool;

    Launch::new(&Path) -> Launch;
    Launch::args(Launch, [&str; 2]) -> Launch;
    Launch::env(Launch, &str, PathBuf) -> Launch;
    Launch::mount(Launch, PathBuf, &str) -> Launch;
    Launch::expecting_root(Launch) -> Launch;

    namespace::find_program(&str) -> Option<PathBuf>;
    namespace::routers_with_daemons(&BTreeSet<RouterId>) -> Result<BTreeSet<RouterId>>;
    namespace::reap() -> ();
}

async_functions! {
    Namespace::create(RouterId) -> Result<Namespace>;
    Namespace::remove(RouterId) -> Result<()>;
    Namespace::run(&Namespace, Box<dyn FnOnce() -> Result<u8> + Send>) -> Result<u8>;
    Namespace::flush_ipsec(&Namespace) -> Result<()>;
    Network::converge(&Network, &Namespace, &Job, &Transit) -> Result<Converged>;
    Network::unplug(&Network, RouterId, Option<Namespace>) -> Result<()>;
    DriftWatch::start(&Namespace, bool, Box<dyn Fn() + Send>) -> Result<DriftWatch>;

    Launch::run(Launch, &Namespace, &[u8]) -> Result<String>;
    Launch::output(Launch, &Namespace, &[u8]) -> Result<Output>;
    Launch::start_daemon(Launch, &Namespace, &Path, &Path) -> Result<Pid>;

    namespace::daemons(Option<&Namespace>, &Path) -> Result<Vec<(Pid, &'static str)>>;
    namespace::stop_daemons(Option<&Namespace>, &Path) -> Result<()>;
}

traits! {
    [Send + Sync + Unpin] for Converged, DriftWatch, Launch, Namespace, Network;
    [Clone + Debug] for Launch, Namespace;
    [Clone] for Network;
    [Display] for Launch;
}
