//! The built-in formats, and the template of each.

use anyhow::Result;

use super::{
    PeerSettings,
    templates::{fill, printable_variables},
};
use crate::observe::json;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Fortigate,
    CiscoAsa,
    CiscoIos,
    JuniperSrx,
    Mikrotik,
    Pfsense,
    Vyos,
    Libreswan,
    Swanctl,
    Json,
}

/// Gives a built-in template's name and text.
macro_rules! built_in {
    ($name:literal) => {
        ($name, include_str!(concat!("../../../etc/templates/peers/", $name)))
    };
}

const SWANCTL: (&str, &str) = built_in!("swanctl.j2");

pub(crate) fn render(settings: &PeerSettings, format: Format) -> Result<String> {
    let (name, text) = match format {
        Format::Fortigate => built_in!("fortigate.j2"),
        Format::CiscoAsa => built_in!("cisco-asa.j2"),
        Format::CiscoIos => built_in!("cisco-ios.j2"),
        Format::JuniperSrx => built_in!("juniper-srx.j2"),
        Format::Mikrotik => built_in!("mikrotik.j2"),
        Format::Pfsense => built_in!("pfsense.j2"),
        Format::Vyos => built_in!("vyos.j2"),
        Format::Libreswan => built_in!("libreswan.j2"),
        Format::Swanctl => SWANCTL,
        Format::Json => return Ok(json::pretty(settings)?),
    };
    fill(name, text, printable_variables(settings)?)
}

/// This is the output of release 0.1.0, which has each identity as it is and no remarks.
pub(super) fn swanctl_without_secrets(settings: &PeerSettings) -> Result<String> {
    let mut variables = serde_json::to_value(settings)?;
    variables["connection_only"] = true.into();
    fill(SWANCTL.0, SWANCTL.1, variables)
}
