//! Finds out which algorithms the kernel has for ESP, by giving it an SA with each.

use std::{
    io,
    net::{IpAddr, Ipv4Addr},
};

use netlink_packet_xfrm::{
    AF_INET, Address, Alg, AlgAead, AlgAuth, IPPROTO_ESP, Id, UserSaInfo, XFRM_MODE_TUNNEL, XfrmAttrs,
    XfrmMessage, state::ModifyMessage,
};

use super::socket::Xfrm;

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

/// Returns the API's names. It fails if even AES with SHA-256 does not work. The SAs stay in the thread's namespace.
pub fn missing_algorithms() -> io::Result<Vec<&'static str>> {
    let (xfrm, mut spi) = (Xfrm::open()?, 0x1000);
    let mut add = |nlas| {
        spi += 1;
        let address = Address::from_ip(&IpAddr::V4(Ipv4Addr::LOCALHOST));
        let id = Id { daddr: address, spi, proto: IPPROTO_ESP };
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
    add(vec![cipher(CIPHERS[0]), hash(HASHES[0])])?;
    let ciphers = CIPHERS.map(|each| (each.0, vec![cipher(each), hash(HASHES[0])]));
    let hashes = HASHES.map(|each| (each.0, vec![cipher(CIPHERS[0]), hash(each)]));
    let trials = ciphers.into_iter().chain(hashes).chain(AEADS.map(|each| (each.0, vec![aead(each)])));
    Ok(trials.filter_map(|(name, attributes)| add(attributes).err().map(|_| name)).collect())
}

/// The key's bytes differ, because 3DES refuses one whose parts are equal.
fn keyed(name: &str, bytes: usize) -> ([u8; 64], u32, Vec<u8>) {
    let mut padded = [0; 64];
    padded[..name.len()].copy_from_slice(name.as_bytes());
    (padded, bytes as u32 * 8, (0..).step_by(3).take(bytes).collect())
}
