//! The configuration, its options and its file format.

use std::{
    collections::BTreeMap,
    fmt::{Debug, Display},
    io,
    net::SocketAddr,
    path::PathBuf,
    time::Duration,
};

use neutron_ovn_vpn_agent::{
    config::{
        self, Arguments, Config, Environment, Error, IpsecDaemon, IpsecOptions, Kind, Origin, PlutoOptions,
        PortOptions, TemplatePaths,
        ini::{self, Entry, Fault, SyntaxError},
        options::{self, Fallback, Spec},
    },
    logging, ovsdb, rpc,
};

use super::{any, yields};

structs! {
    Config {
        host: String,
        state_path: PathBuf,
        graceful_shutdown_timeout: Option<Duration>,
        logging: logging::Settings,
        rpc: rpc::Settings,
        southbound: ovsdb::SouthboundSettings,
        switch: ovsdb::SwitchSettings,
        ports: PortOptions,
        ipsec: IpsecOptions,
        resync_interval: Option<Duration>,
        restore_from_disk: bool,
        restore_max_age: Duration,
        metrics_listen: Option<SocketAddr>,
        warnings: Vec<String>,
    }
    IpsecOptions {
        daemon: IpsecDaemon,
        config_base_dir: PathBuf,
        state_path: PathBuf,
        status_check_interval: Duration,
        detailed_logging: bool,
        strongswan_config_area: PathBuf,
        templates: TemplatePaths,
        pluto: PlutoOptions,
        strict_proposals: bool,
        split_narrowed_selectors: bool,
        force_udp_encapsulation: bool,
    }
    TemplatePaths { ipsec_conf: Option<PathBuf>, ipsec_secrets: Option<PathBuf>, strongswan_conf: Option<PathBuf> }
    PlutoOptions { shutdown_check_timeout: Duration, shutdown_check_retries: u32, shutdown_check_back_off: f64 }
    PortOptions { use_veth: bool, userspace_datapath: bool, transit_mtu: Option<u32> }
    Environment { variables: BTreeMap<String, String>, program: String, host_name: String }
    Entry { section: String, key: String, value: String, line: usize }
    SyntaxError { line: usize, fault: Fault }
    Spec { name: &'static str, kind: Kind, default: Fallback, help: Option<&'static str>, secret: bool }
}

enums! {
    IpsecDaemon { StrongSwan, Libreswan }
    Origin { Default, File { path: PathBuf, line: usize }, Flag(String), Variable(String), Query(Box<Origin>) }
    Error {
        Read { what: &'static str, path: PathBuf, cause: io::Error },
        Syntax { path: PathBuf, cause: SyntaxError },
        Value { origin: Origin, option: String, cause: String },
    }
    Fault {
        FileTooLarge, ValueTooLong, SectionTooLong, TooManyEntries, WideEncoding, Nul, StrayIndent,
        Invisible(u32), UnclosedHeader, EmptyHeader, NoSeparator, EmptyKey, NoSection,
    }
    Kind {
        Text,
        Boolean,
        Integer { min: i64, max: i64 },
        Float { min: f64, max: f64 },
        List,
        Repeated,
        Choice(&'static [&'static str]),
        ChoiceInAnyCase(&'static [&'static str]),
        Host,
        Remote,
        Remotes,
    }
    Fallback { Unset, Text(&'static str), HostName, Program }
}

functions! {
    Config::load(&Arguments) -> Result<Config, Error>;
    Config::load_in(&Arguments, &Environment) -> Result<Config, Error>;
    Arguments::followed_by(Arguments, Arguments) -> Arguments;
    Environment::of_this_process() -> Environment;
    config::check(&Arguments, bool, bool) -> Result<String, Error>;
    config::check_in(&Arguments, &Environment, bool, bool) -> Result<String, Error>;
    ini::parse(&[u8]) -> Result<Vec<Entry>, SyntaxError>;
}

const _: fn() = || yields::<(&'static str, &'static Spec)>(options::all());

constants! {
    ini::MAX_FILE_BYTES: usize;
    ini::MAX_VALUE_BYTES: usize;
    ini::MAX_SECTION_BYTES: usize;
    ini::MAX_ENTRIES: usize;
    options::GROUPS: [(&str, &[Spec]); 12];
}

traits! {
    [Clone + Send + Sync] for Arguments, Config, Entry, Environment, IpsecOptions, Origin;
    [Clone + Debug + PartialEq] for Config, IpsecOptions, PlutoOptions;
    [Clone + Debug + Default + Eq] for Arguments, PortOptions, TemplatePaths;
    [Copy + Debug + Eq] for Fallback, Fault, IpsecDaemon, SyntaxError;
    [Copy + Debug + Display + PartialEq] for Kind;
    [Copy + Debug] for Spec;
    [Debug + Display + Eq] for Origin;
    [Eq] for Entry;
    [std::error::Error + Send + Sync] for Error, Fault, SyntaxError;
    [clap::Args + clap::FromArgMatches] for Arguments;
}
