//! The API's values as `ipsec.conf` spells them. No I/O.

use crate::{
    drivers::{algorithms, spelling::Spelled, templates::Dialect},
    model::{Identity, IkeVersion},
};

pub const DIALECT: Dialect = Dialect {
    ike_version: |version| if version == IkeVersion::V1 { "ikev1" } else { "ikev2" },
    cipher: algorithms::cipher_keyword,
    hash: |hash| algorithms::hash_words(hash).0,
    group: |group| algorithms::group_words(group).0,
    ike_proposal: algorithms::ike_proposal,
    ipsec_proposal: algorithms::ipsec_proposal,
    identity,
};

/// Unusual text goes as hex with its type spelled out, so that charon guesses and interprets nothing.
fn identity(identity: &Spelled) -> String {
    let identity = match identity {
        Spelled::Typed(identity) => identity,
        Spelled::AsSent(text) => return format!("\"{text}\""),
    };
    let is_plain =
        |text: &str, more: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c));
    match identity {
        Identity::Name(name) if !is_plain(name, "._-") => format!("\"fqdn:#{}\"", hex::encode(name)),
        Identity::Email(address) if !is_plain(address, "._-@") => {
            format!("\"email:#{}\"", hex::encode(address))
        }
        Identity::DistinguishedName(name) => format!("\"{name}\""),
        plain => plain.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_is_one_token() {
        let table = [
            ("2001:db8::1", "2001:db8::1"),
            ("branch.example.org", "@branch.example.org"),
            ("ops@example.org", "ops@example.org"),
            ("#a b", "\"fqdn:#23612062\""),
            ("%a@b", "\"email:#25614062\""),
            ("C=DE, O=My Shop", "\"C=DE, O=My Shop\""),
        ];
        for (text, token) in table {
            assert_eq!(identity(&Spelled::Typed(text.parse().unwrap())), token);
        }
        assert_eq!(identity(&Spelled::AsSent("@#0a b")), "\"@#0a b\"");
    }
}
