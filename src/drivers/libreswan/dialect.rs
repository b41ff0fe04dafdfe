//! The API's values in Libreswan's words. Which algorithms a build has is for its pluto to say. No I/O.

use crate::{
    drivers::{
        algorithms::{MAX_PAIRS, cipher_name, group_words, hash_words},
        spelling::Spelled,
        state::Child,
        templates::Dialect,
    },
    model::{
        AesMode, Cipher, DhGroup, Encapsulation, Hash, Identity, IkePolicy, IkeVersion, Invalid, IpsecPolicy,
        Protocol, Settings, Tunnel,
    },
};

/// A longer key would overflow a line of `ipsec.secrets`, and pluto would skip the rest of the file.
const MAX_KEY_BYTES: usize = 1024;

pub const DIALECT: Dialect =
    Dialect { ike_version, cipher, hash, group, ike_proposal, ipsec_proposal, identity };

fn ike_version(version: IkeVersion) -> &'static str {
    if version == IkeVersion::V1 { "never" } else { "insist" }
}

fn cipher(cipher: Cipher) -> String {
    let letter = |tag| match tag {
        8 => 'a',
        12 => 'b',
        _ => 'c',
    };
    match cipher {
        Cipher::TripleDes => "3des".into(),
        Cipher::Aes { bits, mode: AesMode::Cbc } => format!("aes{bits}"),
        Cipher::Aes { bits, mode: AesMode::Ctr } => format!("aes_ctr{bits}"),
        Cipher::Aes { bits, mode: AesMode::Ccm(tag) } => format!("aes_ccm_{}{bits}", letter(tag)),
        Cipher::Aes { bits, mode: AesMode::Gcm(tag) } => format!("aes_gcm_{}{bits}", letter(tag)),
    }
}

fn hash(hash: Hash) -> &'static str {
    match hash {
        Hash::AesXcbc => "aes_xcbc",
        Hash::AesCmac => "aes_cmac",
        other => other.as_str(),
    }
}

fn group(group: DhGroup) -> &'static str {
    match group {
        DhGroup::Modp1024s160 => "dh22",
        DhGroup::Modp2048s224 => "dh23",
        DhGroup::Modp2048s256 => "dh24",
        other => group_words(other).0,
    }
}

fn ike_proposal(policy: &IkePolicy) -> String {
    format!("{}-{};{}", cipher(policy.cipher), hash(policy.hash), group(policy.group))
}

fn ipsec_proposal(policy: &IpsecPolicy) -> String {
    let (cipher, hash, group) = (cipher(policy.cipher), hash(policy.hash), group(policy.group));
    match (policy.protocol, policy.cipher.aead_tag()) {
        (Protocol::Ah, _) => format!("{hash};{group}"),
        (_, Some(_)) => format!("{cipher};{group}"),
        (_, None) => format!("{cipher}-{hash};{group}"),
    }
}

/// An identity holds no quote, backslash or line break.
fn identity(identity: &Spelled) -> String {
    let text = match identity {
        Spelled::Typed(identity) => identity.to_string(),
        Spelled::AsSent(text) => text.to_string(),
    };
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:@".contains(&byte));
    // In `ipsec.secrets`, `0t` starts text that runs to the end of the line, and a last colon stands alone.
    if is_plain && !text.starts_with("0t") && !text.ends_with(':') { text } else { format!("\"{text}\"") }
}

pub fn check(tunnel: &Tunnel) -> Result<(), Invalid> {
    let refuse = |what: String| Err(Invalid(format!("Libreswan cannot do {what}")));
    let Settings { ipsec, subnets, psk, .. } = &*tunnel.settings;
    if ipsec.protocol == Protocol::AhEsp {
        return refuse("ah-esp, which needs AH and ESP in one bundle; esp authenticates too".into());
    }
    if subnets.pair_count() > MAX_PAIRS {
        return refuse(format!("{} pairs of subnets; the limit is {MAX_PAIRS}", subnets.pair_count()));
    }
    if psk.expose().len() > MAX_KEY_BYTES {
        return refuse(format!("a key of more than {MAX_KEY_BYTES} bytes"));
    }
    for identity in [tunnel.local_id(), tunnel.peer_id()] {
        // pluto guesses the type from the text, and has no way to be told.
        let is_misread = match &identity {
            Identity::Name(name) => name.contains('=') || name.starts_with(['#', '~', '[']),
            Identity::Email(address) => address.contains('='),
            Identity::Address(address) => address.is_unspecified(),
            Identity::DistinguishedName(_) => false,
        };
        if is_misread {
            return refuse(format!("the identity {identity}, which it would read as another type"));
        }
    }
    Ok(())
}

/// The names are those of `whack --status`. The group of an IPsec SA is not compared.
pub fn follows_policy(child: &Child, Settings { ike, ipsec, .. }: &Settings) -> bool {
    let cipher = |cipher| match cipher {
        Cipher::TripleDes => cipher_name(cipher),
        Cipher::Aes { bits, .. } => format!("{}_{bits}-", cipher_name(cipher)),
    };
    let prf = if ike.hash == Hash::AesXcbc { "AES_XCBC" } else { &hash_words(ike.hash).2["PRF_".len()..] };
    let groups = [group(ike.group).to_uppercase(), ike.group.as_str().replace("group", "DH")];
    let (text, is_ah) = (&child.ike_algorithms.text, ipsec.protocol == Protocol::Ah);
    // An IKEv1 child outlives its IKE SA.
    let follows_ike = text.is_empty()
        || (text.starts_with(&cipher(ike.cipher))
            && text.contains(prf)
            && groups.iter().any(|g| text.ends_with(g)));
    follows_ike
        && (is_ah || format!("{}-", child.algorithms.text).starts_with(&cipher(ipsec.cipher)))
        && ((!is_ah && ipsec.cipher.aead_tag().is_some())
            || child.algorithms.text.contains(hash_words(ipsec.hash).1))
        && child.is_transport == (ipsec.encapsulation == Encapsulation::Transport)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::{settings, tunnel};

    #[test]
    fn identities_are_one_token_or_refused() {
        let table = [
            ("2001:db8::1", Some("2001:db8::1")),
            ("branch.example.org", Some("@branch.example.org")),
            ("ops@example.org", Some("ops@example.org")),
            ("0tto@example.org", Some("\"0tto@example.org\"")),
            ("2001:db8::", Some("\"2001:db8::\"")),
            ("R&D #1", Some("\"@R&D #1\"")),
            ("C=DE, O=My Shop", Some("\"C=DE, O=My Shop\"")),
            ("x leftupdown=id", None),
            ("#0a0b", None),
            ("0.0.0.0", None),
        ];
        for (text, token) in table {
            let tunnel = tunnel(Settings { peer_id: text.parse().ok(), ..settings(1) });
            assert_eq!(
                check(&tunnel).ok().map(|()| identity(&Spelled::Typed(tunnel.peer_id()))).as_deref(),
                token,
                "{text}"
            );
        }
    }

    #[test]
    fn proposals_hold_only_what_the_transform_uses() {
        let table = [
            ("esp", "3des", "3des-sha256;modp2048"),
            ("esp", "aes-192-gcm-12", "aes_gcm_b192;modp2048"),
            ("ah", "aes-128", "sha256;modp2048"),
        ];
        for (protocol, cipher, expected) in table {
            let (protocol, cipher) = (protocol.parse().unwrap(), cipher.parse().unwrap());
            assert_eq!(ipsec_proposal(&IpsecPolicy { protocol, cipher, ..settings(1).ipsec }), expected);
        }
    }
}
