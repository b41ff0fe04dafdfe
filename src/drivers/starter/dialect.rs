//! The API's values as `ipsec.conf` spells them, and `stroke`'s names for algorithms. No I/O.

use crate::{
    drivers::{
        files::{Child, Dialect},
        strongswan::algorithms::{self, Suite},
    },
    model::{Encapsulation, Identity, IkeVersion, Settings},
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
fn identity(identity: &Identity) -> String {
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

pub fn follows_policy(child: &Child, Settings { ike, ipsec, .. }: &Settings) -> bool {
    suite(&child.ike_algorithms).follows_ike(ike)
        && suite(&child.algorithms).follows_ipsec(ipsec, ike.version)
        && child.is_transport == (ipsec.encapsulation == Encapsulation::Transport)
}

/// Such as `AES_CBC_128/HMAC_SHA2_256_128/PRF_HMAC_SHA2_256/MODP_2048`.
fn suite(text: &str) -> Suite {
    let mut suite = Suite::default();
    for part in text.split('/') {
        let starts = |starts: &[&str]| starts.iter().any(|start| part.starts_with(start));
        if starts(&["PRF_"]) {
            suite.prf = part.into();
        } else if starts(&["HMAC_", "AES_XCBC", "AES_CMAC"]) {
            suite.integrity = part.into();
        } else if starts(&["MODP_", "ECP_", "CURVE_"]) {
            suite.group = part.into();
        } else if suite.cipher.is_empty() && part != "ESN" {
            let sized = part.rsplit_once('_').and_then(|(name, bits)| Some((name, bits.parse().ok()?)));
            (suite.cipher, suite.key_bits) =
                (sized.map_or(part, |(name, _)| name).into(), sized.map(|(_, bits)| bits));
        }
    }
    suite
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
            assert_eq!(identity(&text.parse().unwrap()), token);
        }
    }
}
