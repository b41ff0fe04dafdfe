//! What Neutron asks for and what the host reports, as types that cannot hold bad data.
//! Nothing here does I/O.

mod cause;
mod connection;
mod details;
mod identity;
mod ids;
mod job;
mod journal;
mod links;
mod notice;
mod ovn;
mod ownership;
mod path;
mod policy;
mod profile;
mod quote;
mod router;
pub mod snapshot;
mod status;
mod subnets;
mod traffic;
mod transit;
mod tunnel;
mod warning;

#[cfg(test)]
pub mod examples;

pub(crate) use cause::Cause;
pub use connection::{
    Connection, Dpd, DpdAction, ExternalAddresses, HostName, Initiator, PeerAddress, Psk, Settings,
};
pub(crate) use details::{
    ConnectionDetails, DaemonDetails, Details, LastDrop, SaDetails, Standbys, Stranger, Successor, Wall,
};
pub use identity::Identity;
pub use ids::{ConnectionId, PortId, RouterId, ServiceId, SubnetId, owner};
pub use job::{Depth, Job, Outcome};
pub(crate) use journal::{Change, ChangeKind, Condition, Description, Entry, Message, Standing};
pub use links::{Registration, RpcEvent, SouthboundEvent, SwitchEvent};
pub(crate) use notice::{Failure, Notice, Notify, Sightings};
pub(crate) use ovn::OvnRelease;
pub(crate) use ownership::{FenceCause, Ownership, OwnershipEvent, PeerAnswer, PeerRequest};
pub(crate) use path::{Hop, KernelSa, Path};
pub use policy::{
    AesMode, Cipher, DhGroup, Encapsulation, Hash, IkePolicy, IkeVersion, IpsecPolicy, Lifetime, Protocol,
};
pub(crate) use profile::{Gateway, Profile};
pub(crate) use quote::Quote;
pub use router::{Labels, Listing, Router, Service};
pub use status::{Reason, ServiceReport, Status};
pub use subnets::{Subnets, selectors_cover};
pub(crate) use subnets::{has_all, have_common, overlap};
pub(crate) use traffic::{Counters, Discard, Totals};
pub use transit::{MacAddress, Port, Transit};
pub(crate) use tunnel::is_any_peer;
pub use tunnel::{DaemonEvent, Established, Observed, Order, Tunnel, Wanted};
pub(crate) use warning::{Warning, WarningKind, Warnings, route_warnings};

/// Why a value from the server cannot be used. The text is safe to log: it never holds a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("{0}")]
pub struct Invalid(pub String);

impl Invalid {
    /// Quotes and shortens `value`, which may be a tenant's text.
    pub fn value(what: &str, value: &str) -> Self {
        let shown: String = value.chars().take(64).collect();
        Self(format!("{shown:?} is not a valid {what}"))
    }
}

/// Makes serde go through `FromStr` and `Display`, so a stored value is checked like a received one.
macro_rules! serde_as_text {
    ($($name:ty),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}

/// An enum whose variants are spelled as fixed words, here and on the wire.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident, $what:literal { $($(#[$doc:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$doc])* $variant),+
        }

        impl $name {
            #[allow(dead_code, reason = "only tests list the words of some enums")]
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::model::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                match text {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::model::Invalid::value($what, text)),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        $crate::model::serde_as_text!($name);
    };
}

use {serde_as_text, words};
