//! TLS for the clients of OVSDB and RabbitMQ.

use std::{fmt::Debug, path::PathBuf, sync::Arc};

use neutron_ovn_vpn_agent::tls::{self, Error, Identity, Trust, Version, Versions, rustls::ClientConfig};

use super::any;

structs! {
    Identity { certificate: PathBuf, key: Option<PathBuf> }
    Versions { minimum: Option<Version>, maximum: Option<Version> }
}

enums! {
    Trust { CaFile { path: PathBuf, check_name: bool }, System, Nothing }
    Version { Tls12, Tls13 }
    Error { File { role: &'static str, path: PathBuf, why: String }, NoSystemStore, NoVersion }
}

functions! {
    tls::client_config(&Trust, Option<&Identity>, Versions) -> Result<Arc<ClientConfig>, Error>;
}

traits! {
    [Clone + Debug + Eq] for Identity, Trust;
    [Copy + Debug + Ord] for Version;
    [Copy + Debug + Default + Eq] for Versions;
    [std::error::Error + Send + Sync] for Error;
}
