//! The API's algorithms as proposal keywords, and by the names that daemons report.
//!
//! The words are strongSwan's. Libreswan has most of them too, and every driver's digests cover them.

use crate::model::{AesMode, Cipher, DhGroup, Hash, IkePolicy, IkeVersion, IpsecPolicy, Protocol};

/// Each IKEv1 pair of subnets is an SA of its own, and all must fit one VICI request.
pub const MAX_PAIRS: usize = 1024;

pub fn cipher_keyword(cipher: Cipher) -> String {
    match cipher {
        Cipher::TripleDes => "3des".into(),
        Cipher::Aes { bits, mode: AesMode::Cbc } => format!("aes{bits}"),
        Cipher::Aes { bits, mode: AesMode::Ctr } => format!("aes{bits}ctr"),
        Cipher::Aes { bits, mode: AesMode::Ccm(tag) } => format!("aes{bits}ccm{tag}"),
        Cipher::Aes { bits, mode: AesMode::Gcm(tag) } => format!("aes{bits}gcm{tag}"),
    }
}

pub fn cipher_name(cipher: Cipher) -> String {
    match cipher {
        Cipher::TripleDes => "3DES_CBC".into(),
        Cipher::Aes { mode: AesMode::Cbc, .. } => "AES_CBC".into(),
        Cipher::Aes { mode: AesMode::Ctr, .. } => "AES_CTR".into(),
        Cipher::Aes { mode: AesMode::Ccm(tag), .. } => format!("AES_CCM_{tag}"),
        Cipher::Aes { mode: AesMode::Gcm(tag), .. } => format!("AES_GCM_{tag}"),
    }
}

/// Returns the keyword, the integrity algorithm's name and the PRF's.
pub fn hash_words(hash: Hash) -> (&'static str, &'static str, &'static str) {
    match hash {
        Hash::Sha1 => ("sha1", "HMAC_SHA1_96", "PRF_HMAC_SHA1"),
        Hash::Sha256 => ("sha256", "HMAC_SHA2_256_128", "PRF_HMAC_SHA2_256"),
        Hash::Sha384 => ("sha384", "HMAC_SHA2_384_192", "PRF_HMAC_SHA2_384"),
        Hash::Sha512 => ("sha512", "HMAC_SHA2_512_256", "PRF_HMAC_SHA2_512"),
        Hash::AesXcbc => ("aesxcbc", "AES_XCBC_96", "PRF_AES128_XCBC"),
        Hash::AesCmac => ("aescmac", "AES_CMAC_96", "PRF_AES128_CMAC"),
    }
}

/// Returns the keyword and the name.
pub fn group_words(group: DhGroup) -> (&'static str, &'static str) {
    match group {
        DhGroup::Modp1024 => ("modp1024", "MODP_1024"),
        DhGroup::Modp1536 => ("modp1536", "MODP_1536"),
        DhGroup::Modp2048 => ("modp2048", "MODP_2048"),
        DhGroup::Modp3072 => ("modp3072", "MODP_3072"),
        DhGroup::Modp4096 => ("modp4096", "MODP_4096"),
        DhGroup::Modp6144 => ("modp6144", "MODP_6144"),
        DhGroup::Modp8192 => ("modp8192", "MODP_8192"),
        DhGroup::Ecp256 => ("ecp256", "ECP_256"),
        DhGroup::Ecp384 => ("ecp384", "ECP_384"),
        DhGroup::Ecp521 => ("ecp521", "ECP_521"),
        DhGroup::Modp1024s160 => ("modp1024s160", "MODP_1024_160"),
        DhGroup::Modp2048s224 => ("modp2048s224", "MODP_2048_224"),
        DhGroup::Modp2048s256 => ("modp2048s256", "MODP_2048_256"),
        DhGroup::Ecp192 => ("ecp192", "ECP_192"),
        DhGroup::Ecp224 => ("ecp224", "ECP_224"),
        DhGroup::Brainpool224 => ("ecp224bp", "ECP_224_BP"),
        DhGroup::Brainpool256 => ("ecp256bp", "ECP_256_BP"),
        DhGroup::Brainpool384 => ("ecp384bp", "ECP_384_BP"),
        DhGroup::Brainpool512 => ("ecp512bp", "ECP_512_BP"),
        DhGroup::Curve25519 => ("curve25519", "CURVE_25519"),
    }
}

pub fn ike_proposal(policy: &IkePolicy) -> String {
    let prf = if policy.cipher.aead_tag().is_some() { "prf" } else { "" };
    format!(
        "{}-{prf}{}-{}",
        cipher_keyword(policy.cipher),
        hash_words(policy.hash).0,
        group_words(policy.group).0
    )
}

pub fn ipsec_proposal(policy: &IpsecPolicy) -> String {
    let (cipher, hash, group) =
        (cipher_keyword(policy.cipher), hash_words(policy.hash).0, group_words(policy.group).0);
    match (policy.protocol, policy.cipher.aead_tag()) {
        (Protocol::Ah, _) => format!("{hash}-{group}"),
        (_, Some(_)) => format!("{cipher}-{group}"),
        (_, None) => format!("{cipher}-{hash}-{group}"),
    }
}

/// One SA's algorithms as charon reports them. A part that does not apply is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Suite {
    pub cipher: String,
    pub key_bits: Option<u16>,
    pub integrity: String,
    pub prf: String,
    pub group: String,
}

impl Suite {
    fn has_cipher(&self, cipher: Cipher) -> bool {
        let has_key = match cipher {
            Cipher::TripleDes => true,
            Cipher::Aes { bits, .. } => self.key_bits == Some(bits),
        };
        has_key && self.cipher == cipher_name(cipher)
    }

    pub fn follows_ike(&self, policy: &IkePolicy) -> bool {
        self.has_cipher(policy.cipher)
            && self.prf == hash_words(policy.hash).2
            && self.group == group_words(policy.group).1
    }

    /// IKEv2's first child SA has no group of its own.
    pub fn follows_ipsec(&self, policy: &IpsecPolicy, version: IkeVersion) -> bool {
        let is_ah = policy.protocol == Protocol::Ah;
        let needs_hash = is_ah || policy.cipher.aead_tag().is_none();
        (if is_ah { self.cipher.is_empty() } else { self.has_cipher(policy.cipher) })
            && (!needs_hash || self.integrity == hash_words(policy.hash).1)
            && (self.group == group_words(policy.group).1
                || (self.group.is_empty() && version == IkeVersion::V2))
    }
}

impl std::fmt::Display for Suite {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let cipher = self.key_bits.map_or(self.cipher.clone(), |bits| format!("{}-{bits}", self.cipher));
        let hash = if self.integrity.is_empty() { &self.prf } else { &self.integrity };
        let parts: Vec<&str> = [&cipher, hash, &self.group]
            .into_iter()
            .filter(|part| !part.is_empty())
            .map(String::as_str)
            .collect();
        f.write_str(&parts.join("/"))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::model::{Settings, examples::settings};

    pub fn varied(version: &str, protocol: &str, cipher: &str, hash: &str) -> Settings {
        let mut settings = settings(1);
        (settings.ike.version, settings.ipsec.protocol) =
            (version.parse().unwrap(), protocol.parse().unwrap());
        (settings.ike.cipher, settings.ike.hash) = (cipher.parse().unwrap(), hash.parse().unwrap());
        (settings.ipsec.cipher, settings.ipsec.hash) = (settings.ike.cipher, settings.ike.hash);
        settings
    }

    #[test]
    fn proposals_hold_only_what_the_transform_uses() {
        let table = [
            ("esp", "3des", "sha1", "3des-sha1-modp2048", "3des-sha1-modp2048"),
            ("esp", "aes-256-gcm-16", "sha384", "aes256gcm16-prfsha384-modp2048", "aes256gcm16-modp2048"),
            ("ah", "aes-128-ctr", "aes-xcbc", "aes128ctr-aesxcbc-modp2048", "aesxcbc-modp2048"),
        ];
        for (protocol, cipher, hash, ike, ipsec) in table {
            let settings = varied("v2", protocol, cipher, hash);
            assert_eq!(
                (ike_proposal(&settings.ike), ipsec_proposal(&settings.ipsec)),
                (ike.into(), ipsec.into())
            );
        }
    }
}
