//! Finds out which algorithms the kernel has for ESP and AH, by giving it an SA with each.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, Ipv4Addr},
};

use netlink_packet_xfrm::{
    AF_INET, Address, Alg, AlgAead, AlgAuth, IPPROTO_AH, IPPROTO_ESP, Id, UserSaInfo, XFRM_MODE_TUNNEL,
    XfrmAttrs, XfrmMessage, state::ModifyMessage,
};
use parking_lot::Mutex;

use super::socket::Xfrm;
use crate::{
    model::{AesMode, Cipher, IpsecPolicy, Protocol},
    namespace::netns::in_scratch_namespace,
};

/// Each has the API's name, the kernel's, and the bytes of a key.
const CIPHERS: [(&str, &str, usize); 3] =
    [("aes", "cbc(aes)", 16), ("3des", "cbc(des3_ede)", 24), ("aes-ctr", "rfc3686(ctr(aes))", 20)];
const AEADS: [(&str, &str, usize); 2] =
    [("aes-gcm", "rfc4106(gcm(aes))", 20), ("aes-ccm", "rfc4309(ccm(aes))", 19)];
const HASHES: [(&str, &str, usize); 6] = [
    ("sha256", "hmac(sha256)", 32),
    ("sha1", "hmac(sha1)", 20),
    ("sha384", "hmac(sha384)", 48),
    ("sha512", "hmac(sha512)", 64),
    ("aes-xcbc", "xcbc(aes)", 16),
    ("aes-cmac", "cmac(aes)", 16),
];
const AH: &str = "ah";

/// What each trial has found. A kernel that takes no ESP SA at all counts as lacking nothing.
static WORKS: Mutex<BTreeMap<&str, bool>> = Mutex::new(BTreeMap::new());

/// Has the kernel asked again about what was missing, since its module may have been installed.
pub fn forget_missing_algorithms() {
    WORKS.lock().retain(|_, works| *works);
}

/// Returns the API's name of something that the policy needs and the kernel lacks.
pub async fn missing_algorithm_for(policy: &IpsecPolicy) -> Option<&'static str> {
    let needed = needed_by(policy);
    let mut known = WORKS.lock().clone();
    let open: Vec<_> = needed.iter().copied().filter(|name| !known.contains_key(name)).collect();
    if !open.is_empty() {
        let tried = open.clone();
        let trial = in_scratch_namespace(move || Ok(missing_algorithms(|name| tried.contains(&name))?));
        let missing = trial.await.unwrap_or_default();
        let found = open.into_iter().map(|name| (name, !missing.contains(&name)));
        known.extend(found.clone());
        WORKS.lock().extend(found);
    }
    needed.into_iter().find(|name| !known[name])
}

/// Leaves out AES with SHA-256, which every trial begins with.
fn needed_by(policy: &IpsecPolicy) -> Vec<&'static str> {
    let cipher = match policy.cipher {
        Cipher::TripleDes => "3des",
        Cipher::Aes { mode: AesMode::Cbc, .. } => "aes",
        Cipher::Aes { mode: AesMode::Ctr, .. } => "aes-ctr",
        Cipher::Aes { mode: AesMode::Ccm(_), .. } => "aes-ccm",
        Cipher::Aes { mode: AesMode::Gcm(_), .. } => "aes-gcm",
    };
    let mut needed = match (policy.protocol, policy.cipher.aead_tag()) {
        (Protocol::Ah, _) => vec![AH, policy.hash.as_str()],
        (_, Some(_)) => vec![cipher],
        (_, None) => vec![cipher, policy.hash.as_str()],
    };
    needed.retain(|&name| name != CIPHERS[0].0 && name != HASHES[0].0);
    needed
}

/// Returns the API's names. It fails if even AES with SHA-256 does not work. The SAs stay in the thread's namespace.
pub fn missing_algorithms(is_wanted: impl Fn(&'static str) -> bool) -> io::Result<Vec<&'static str>> {
    let (xfrm, mut spi) = (Xfrm::open()?, 0x1000);
    let mut add = |proto, nlas| {
        spi += 1;
        let address = Address::from_ip(&IpAddr::V4(Ipv4Addr::LOCALHOST));
        let id = Id { daddr: address, spi, proto };
        let user_sa_info =
            UserSaInfo { id, saddr: address, family: AF_INET, mode: XFRM_MODE_TUNNEL, ..Default::default() };
        xfrm.change(XfrmMessage::AddSa(ModifyMessage { user_sa_info, nlas }))
    };
    let cipher = |(_, name, bytes)| {
        let (alg_name, alg_key_len, alg_key) = keyed(name, bytes);
        XfrmAttrs::EncryptionAlg(Alg { alg_name, alg_key_len, alg_key })
    };
    let hash = |(_, name, bytes)| {
        let (alg_name, alg_key_len, alg_key) = keyed(name, bytes);
        XfrmAttrs::AuthenticationAlgTrunc(AlgAuth { alg_name, alg_key_len, alg_trunc_len: 96, alg_key })
    };
    let aead = |(_, name, bytes)| {
        let (alg_name, alg_key_len, alg_key) = keyed(name, bytes);
        XfrmAttrs::EncryptionAlgAead(AlgAead { alg_name, alg_key_len, alg_icv_len: 128, alg_key })
    };
    add(IPPROTO_ESP, vec![cipher(CIPHERS[0]), hash(HASHES[0])])?;
    let ciphers = CIPHERS.map(|each| (each.0, vec![cipher(each), hash(HASHES[0])]));
    let hashes = HASHES.map(|each| (each.0, vec![cipher(CIPHERS[0]), hash(each)]));
    let trials = ciphers.into_iter().chain(hashes).chain(AEADS.map(|each| (each.0, vec![aead(each)])));
    let trials = trials.chain([(AH, vec![hash(HASHES[0])])]).filter(|(name, _)| is_wanted(name));
    let protocol = |name| if name == AH { IPPROTO_AH } else { IPPROTO_ESP };
    Ok(trials.filter_map(|(name, attributes)| add(protocol(name), attributes).err().map(|_| name)).collect())
}

/// The key's bytes differ, because 3DES refuses one whose parts are equal.
fn keyed(name: &str, bytes: usize) -> ([u8; 64], u32, Vec<u8>) {
    let mut padded = [0; 64];
    padded[..name.len()].copy_from_slice(name.as_bytes());
    (padded, bytes as u32 * 8, (0..).step_by(3).take(bytes).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::settings;

    #[test]
    fn a_policy_needs_only_what_its_transform_uses() {
        let table: [(_, _, _, &[&str]); 5] = [
            ("esp", "aes-256", "sha256", &[]),
            ("esp", "3des", "aes-xcbc", &["3des", "aes-xcbc"]),
            ("esp", "aes-128-ctr", "sha1", &["aes-ctr", "sha1"]),
            ("esp", "aes-128-ccm-8", "sha512", &["aes-ccm"]),
            ("ah", "aes-128-gcm-16", "aes-cmac", &["ah", "aes-cmac"]),
        ];
        for (protocol, cipher, hash, expected) in table {
            let (protocol, cipher) = (protocol.parse().unwrap(), cipher.parse().unwrap());
            let policy = IpsecPolicy { protocol, cipher, hash: hash.parse().unwrap(), ..settings(1).ipsec };
            assert_eq!(needed_by(&policy), expected);
        }
    }
}
