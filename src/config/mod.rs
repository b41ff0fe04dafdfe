//! Configuration, read as oslo.config reads it, so that the Python agent's files work unchanged.
//!
//! `arguments` and `sources` find and layer the files, which `ini` parses. `resolve` gives each
//! entry of `options` a typed value, and `sections` turns those into the fields of [`Config`].
//! `additions` has the options that `Config` lacks, and `credentials` those for Neutron's API.

mod additions;
mod agent;
mod arguments;
mod check;
pub(crate) mod credentials;
mod device_driver;
mod environment;
mod error;
pub mod ini;
mod kind;
pub mod options;
mod resolve;
mod sections;
mod socket_directory;
mod sources;
mod template;
mod values;
mod warnings;
mod workarounds;

pub(crate) use additions::{Additions, HistoryLimits};
pub use agent::Config;
pub use arguments::Arguments;
pub use check::{check, check_in};
pub(crate) use device_driver::DriverKind;
pub use device_driver::IpsecDaemon;
pub use environment::Environment;
pub use error::{Error, Origin};
pub use kind::Kind;
pub use sections::{
    ipsec::{IpsecOptions, PlutoOptions, TemplatePaths},
    ports::PortOptions,
};
pub(crate) use socket_directory::SocketDirectory;
pub(crate) use workarounds::{DataPath, Exceptions, Workarounds};
