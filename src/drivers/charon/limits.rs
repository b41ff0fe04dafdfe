//! The settings that strongSwan cannot carry out. No I/O.

use std::collections::BTreeSet;

use crate::{
    drivers::algorithms::{MAX_PAIRS, cipher_name, group_words, hash_words},
    model::{AesMode, Cipher, Hash, IkeVersion, Invalid, Protocol, Settings},
};

/// Refuses what strongSwan cannot do in any version.
pub fn check(settings: &Settings) -> Result<(), Invalid> {
    let refuse = |what: String| Err(Invalid(format!("strongSwan cannot do {what}")));
    let Settings { ike, ipsec, subnets, .. } = settings;
    if ipsec.protocol == Protocol::AhEsp {
        return refuse("ah-esp, which needs AH and ESP in one bundle; esp authenticates too".into());
    }
    if ike.version == IkeVersion::V2 {
        return Ok(());
    }
    if !matches!(ike.cipher, Cipher::TripleDes | Cipher::Aes { mode: AesMode::Cbc, .. }) {
        return refuse(format!("IKEv1 with {} in the IKE policy", ike.cipher));
    }
    if matches!(ike.hash, Hash::AesXcbc | Hash::AesCmac) {
        return refuse(format!("IKEv1 with {} in the IKE policy", ike.hash));
    }
    if ipsec.hash == Hash::AesCmac && (ipsec.protocol == Protocol::Ah || ipsec.cipher.aead_tag().is_none()) {
        return refuse("IKEv1 with aes-cmac in the IPsec policy".into());
    }
    if subnets.pair_count() > MAX_PAIRS {
        return refuse(format!(
            "IKEv1 with {} pairs of subnets; the limit is {MAX_PAIRS}",
            subnets.pair_count()
        ));
    }
    Ok(())
}

/// Refuses what this charon cannot do with the plugins that it has. The IPsec cipher is the kernel's business.
pub fn check_available(settings: &Settings, available: &BTreeSet<String>) -> Result<(), Invalid> {
    let Settings { ike, ipsec, .. } = settings;
    let cipher = cipher_name(ike.cipher);
    let needed = [&cipher, hash_words(ike.hash).2, group_words(ike.group).1, group_words(ipsec.group).1];
    match needed.into_iter().find(|&name| !available.contains(name)) {
        Some(name) => Err(Invalid(format!("this strongSwan has no plugin for {name}"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{drivers::algorithms::tests::varied, model::examples::settings};

    #[test]
    fn impossible_combinations_are_refused_by_name() {
        let table = [
            (varied("v2", "ah-esp", "aes-128", "sha256"), "ah-esp"),
            (varied("v1", "esp", "aes-128-gcm-16", "sha256"), "IKEv1 with aes-128-gcm-16"),
            (varied("v1", "esp", "aes-128", "aes-xcbc"), "IKEv1 with aes-xcbc"),
        ];
        for (settings, fault) in table {
            assert!(check(&settings).unwrap_err().0.contains(fault), "{fault}");
        }
        assert_eq!(check(&varied("v1", "ah", "3des", "sha1")), Ok(()));

        let available = ["AES_CBC", "PRF_HMAC_SHA2_256", "MODP_2048"].map(String::from).into();
        assert_eq!(check_available(&settings(1), &available), Ok(()));
        let missing = check_available(&varied("v2", "esp", "aes-128", "aes-cmac"), &available);
        assert_eq!(missing.unwrap_err().0, "this strongSwan has no plugin for PRF_AES128_CMAC");
    }
}
