//! The options that `Config` lacks. Its fields are all public, so a further one would break its users.

use super::{Error, Exceptions, values::Values};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Additions {
    /// The driver that the operator has pinned, if any.
    pub driver: Option<DriverKind>,
    pub workarounds: Exceptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DriverKind {
    Vici,
    Starter,
    Libreswan,
}

impl Additions {
    pub(super) fn read(values: &Values) -> Result<Self, Error> {
        let driver = match values.get("vpnagent", "driver").text().to_ascii_lowercase().as_str() {
            "vici" => Some(DriverKind::Vici),
            "starter" => Some(DriverKind::Starter),
            "libreswan" => Some(DriverKind::Libreswan),
            _ => None,
        };
        Ok(Self { driver, workarounds: Exceptions::read(values.get("vpnagent", "workarounds"))? })
    }
}
