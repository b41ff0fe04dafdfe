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

/// An older charon refuses a connection that asks for them.
pub fn has_per_cpu_sas(charon_version: &str, kernel_release: &str) -> bool {
    let numbers = |text: &str| -> Vec<u32> {
        text.split(|c: char| !c.is_ascii_digit()).map_while(|number| number.parse().ok()).collect()
    };
    numbers(charon_version) >= vec![6, 0, 2] && numbers(kernel_release) >= vec![6, 13]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{drivers::algorithms::tests::varied, model::examples::settings};

    #[test]
    fn per_cpu_sas_need_a_new_charon_and_a_new_kernel() {
        let table = [
            ("6.0.2", "6.13.0-1-amd64", true),
            ("6.1.0rc1", "7.0", true),
            ("6.0.1", "6.16.3+deb14-amd64", false),
            ("5.9.14", "6.13.0", false),
            ("6.0.2", "6.2.0-39-generic", false),
            ("", "", false),
        ];
        for (charon, kernel, expected) in table {
            assert_eq!(has_per_cpu_sas(charon, kernel), expected, "{charon} {kernel}");
        }
    }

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
