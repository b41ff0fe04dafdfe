//! Neutron's object ids. They become paths and device names, so each must be a UUID.

use std::{fmt, str::FromStr};

use uuid::{Uuid, fmt::Hyphenated};

use super::{Invalid, serde_as_text};

macro_rules! id {
    ($name:ident, $what:literal) => {
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub Uuid);

        impl FromStr for $name {
            type Err = Invalid;

            /// Takes only the spelling that `Display` gives back, so that a name maps to one id.
            fn from_str(text: &str) -> Result<Self, Invalid> {
                Uuid::try_parse(text)
                    .ok()
                    .filter(|id| id.hyphenated().encode_lower(&mut Uuid::encode_buffer()) == text)
                    .map(Self)
                    .ok_or_else(|| Invalid::value($what, text))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        serde_as_text!($name);
    };
}

id!(RouterId, "router id");
id!(ServiceId, "VPN service id");
id!(ConnectionId, "connection id");
id!(PortId, "port id");
id!(SubnetId, "subnet id");

/// The connection that a daemon's name for a definition or an SA starts with.
pub fn owner(name: &str) -> Option<ConnectionId> {
    name.get(..Hyphenated::LENGTH)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_canonical_spelling_is_an_id() {
        let id = "89330acf-94d6-475e-be87-94c7ce46ec72";
        assert_eq!(id.parse::<RouterId>().unwrap().to_string(), id);
        for text in ["", "../etc", &id.to_uppercase(), &id.replace('-', "")] {
            assert!(text.parse::<RouterId>().is_err(), "{text}");
        }
    }
}
