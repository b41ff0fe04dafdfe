//! IKE identities, typed as the tenant meant them.

use std::{fmt, net::IpAddr, str::FromStr};

use super::{Invalid, serde_as_text};

const MAX_BYTES: usize = 255;

/// Attributes that both daemons know. Any other text with `=` is a plain name.
const DN_ATTRIBUTES: &[&str] =
    &["C", "CN", "DC", "E", "L", "O", "OU", "SN", "ST", "UID", "emailAddress", "serialNumber"];

/// One end's IKE identity. Parsing admits no control characters, quotes or backslashes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Identity {
    Address(IpAddr),
    Name(String),
    Email(String),
    DistinguishedName(String),
}

impl Identity {
    /// Reads `peer_id` or `local_id` from a reply. Returns `None` if the tenant left it empty.
    ///
    /// The server puts `@` before both when either is not an address, which would turn an
    /// address or an e-mail address into a domain name.
    pub fn from_server(text: &str) -> Result<Option<Self>, Invalid> {
        match text.strip_prefix('@').unwrap_or(text) {
            "" => Ok(None),
            typed => typed.parse().map(Some),
        }
    }
}

impl FromStr for Identity {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let forbidden = |c: char| c.is_control() || matches!(c, '"' | '\'' | '\\');
        if text.is_empty() || text == "@" || text.len() > MAX_BYTES + 1 || text.contains(forbidden) {
            return Err(Invalid::value("identity", text));
        }
        Ok(if let Some(name) = text.strip_prefix('@') {
            Self::Name(name.to_owned())
        } else if let Ok(address) = text.parse() {
            Self::Address(address)
        } else if is_distinguished_name(text) {
            Self::DistinguishedName(text.to_owned())
        } else if text.contains('@') {
            Self::Email(text.to_owned())
        } else if text.len() > MAX_BYTES {
            return Err(Invalid::value("identity", text));
        } else {
            Self::Name(text.to_owned())
        })
    }
}

fn is_distinguished_name(text: &str) -> bool {
    text.split(',').all(|component| {
        component
            .trim()
            .split_once('=')
            .is_some_and(|(attribute, value)| DN_ATTRIBUTES.contains(&attribute) && !value.is_empty())
    })
}

/// The notation that strongSwan and Libreswan share: a name starts with `@`.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name) => write!(f, "@{name}"),
            Self::Email(text) | Self::DistinguishedName(text) => f.write_str(text),
        }
    }
}

serde_as_text!(Identity);

#[cfg(test)]
mod tests {
    use super::{Identity::*, *};

    #[test]
    fn identities_arrive_as_the_tenant_meant_them() {
        let table = [
            ("198.18.0.1", Address("198.18.0.1".parse().unwrap())),
            ("@198.18.0.1", Address("198.18.0.1".parse().unwrap())),
            ("@2001:db8::1", Address("2001:db8::1".parse().unwrap())),
            ("@branch.example.org", Name("branch.example.org".into())),
            ("@@198.18.0.1", Name("198.18.0.1".into())),
            ("@R&D", Name("R&D".into())),
            ("@a=b c", Name("a=b c".into())),
            ("@ops@example.org", Email("ops@example.org".into())),
            ("@C=DE, O=Shop, E=a@b.de", DistinguishedName("C=DE, O=Shop, E=a@b.de".into())),
        ];
        for (sent, meant) in table {
            assert_eq!(Identity::from_server(sent), Ok(Some(meant.clone())), "{sent}");
            assert_eq!(meant.to_string().parse(), Ok(meant));
        }
        assert_eq!(Identity::from_server(""), Ok(None));
    }

    #[test]
    fn text_that_could_become_syntax_is_refused() {
        for sent in ["@x\n leftupdown=id", "@a\"b", "@a'b", "@a\\", "@a\0", &"x".repeat(256)] {
            let error = Identity::from_server(sent).unwrap_err().to_string();
            assert!(!error.contains(char::is_control), "{error}");
        }
    }
}
