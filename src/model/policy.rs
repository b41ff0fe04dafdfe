//! IKE and IPsec policies, spelled as the VPNaaS API spells them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Invalid, serde_as_text, words};

words!(IkeVersion, "IKE version" { V1 = "v1", V2 = "v2" });
words!(Protocol, "transform protocol" { Esp = "esp", Ah = "ah", AhEsp = "ah-esp" });
words!(Encapsulation, "encapsulation mode" { Tunnel = "tunnel", Transport = "transport" });
words!(Hash, "authentication algorithm" {
    Sha1 = "sha1",
    Sha256 = "sha256",
    Sha384 = "sha384",
    Sha512 = "sha512",
    AesXcbc = "aes-xcbc",
    AesCmac = "aes-cmac",
});
words!(DhGroup, "Diffie-Hellman group" {
    Modp1024 = "group2",
    Modp1536 = "group5",
    Modp2048 = "group14",
    Modp3072 = "group15",
    Modp4096 = "group16",
    Modp6144 = "group17",
    Modp8192 = "group18",
    Ecp256 = "group19",
    Ecp384 = "group20",
    Ecp521 = "group21",
    Modp1024s160 = "group22",
    Modp2048s224 = "group23",
    Modp2048s256 = "group24",
    Ecp192 = "group25",
    Ecp224 = "group26",
    Brainpool224 = "group27",
    Brainpool256 = "group28",
    Brainpool384 = "group29",
    Brainpool512 = "group30",
    Curve25519 = "group31",
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cipher {
    TripleDes,
    Aes { bits: u16, mode: AesMode },
}

/// The AEAD modes carry the length of their tag, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AesMode {
    Cbc,
    Ctr,
    Ccm(u8),
    Gcm(u8),
}

impl Cipher {
    /// Every cipher that some Neutron release accepts.
    pub fn all() -> impl Iterator<Item = Self> {
        let aead = [8, 12, 16].into_iter().flat_map(|tag| [AesMode::Ccm(tag), AesMode::Gcm(tag)]);
        [AesMode::Cbc, AesMode::Ctr]
            .into_iter()
            .chain(aead)
            .flat_map(|mode| [128, 192, 256].map(|bits| Self::Aes { bits, mode }))
            .chain([Self::TripleDes])
    }

    /// The tag length in bytes, if the cipher authenticates by itself.
    pub fn aead_tag(self) -> Option<u8> {
        match self {
            Self::Aes { mode: AesMode::Ccm(tag) | AesMode::Gcm(tag), .. } => Some(tag),
            _ => None,
        }
    }
}

impl fmt::Display for Cipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::TripleDes => f.write_str("3des"),
            Self::Aes { bits, mode } => match mode {
                AesMode::Cbc => write!(f, "aes-{bits}"),
                AesMode::Ctr => write!(f, "aes-{bits}-ctr"),
                AesMode::Ccm(tag) => write!(f, "aes-{bits}-ccm-{tag}"),
                AesMode::Gcm(tag) => write!(f, "aes-{bits}-gcm-{tag}"),
            },
        }
    }
}

impl FromStr for Cipher {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::all()
            .find(|cipher| cipher.to_string() == text)
            .ok_or_else(|| Invalid::value("encryption algorithm", text))
    }
}

serde_as_text!(Cipher);

/// How long an SA may live, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32")]
pub struct Lifetime(u32);

impl Lifetime {
    pub fn seconds(self) -> u32 {
        self.0
    }

    /// How long before the end a replacement is negotiated: the Python agent's three minutes,
    /// or less where that would leave no time in between.
    pub fn margin(self) -> u32 {
        (self.0 / 6).min(180)
    }
}

impl TryFrom<u32> for Lifetime {
    type Error = Invalid;

    fn try_from(seconds: u32) -> Result<Self, Invalid> {
        if seconds < 60 {
            return Err(Invalid(format!("a lifetime of {seconds} s is below the minimum of 60 s")));
        }
        Ok(Self(seconds))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IkePolicy {
    pub version: IkeVersion,
    /// Whether IKEv1's aggressive mode is used. It is always false with IKEv2, which has no such mode.
    pub aggressive: bool,
    pub cipher: Cipher,
    pub hash: Hash,
    pub group: DhGroup,
    pub lifetime: Lifetime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IpsecPolicy {
    pub protocol: Protocol,
    pub encapsulation: Encapsulation,
    pub cipher: Cipher,
    pub hash: Hash,
    pub group: DhGroup,
    pub lifetime: Lifetime,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ciphers_parse_as_the_api_spells_them() {
        let aes = |bits, mode| Ok(Cipher::Aes { bits, mode });
        assert_eq!("3des".parse(), Ok(Cipher::TripleDes));
        assert_eq!("aes-128".parse(), aes(128, AesMode::Cbc));
        assert_eq!("aes-192-ctr".parse(), aes(192, AesMode::Ctr));
        assert_eq!("aes-256-ccm-8".parse(), aes(256, AesMode::Ccm(8)));
        assert_eq!("aes-256-gcm-16".parse(), aes(256, AesMode::Gcm(16)));
        assert_eq!(Cipher::all().count(), 25);
        for text in ["aes-512", "aes-128-gcm-4", "AES-128", ""] {
            assert!(text.parse::<Cipher>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_rekey_margin_fits_short_lifetimes() {
        let margin = |seconds| Lifetime::try_from(seconds).map(Lifetime::margin);
        assert_eq!((margin(60), margin(3600)), (Ok(10), Ok(180)));
        assert!(margin(59).is_err());
    }
}
