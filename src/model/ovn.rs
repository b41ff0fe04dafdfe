//! The release of `ovn-northd`, and what is known to be wrong with it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OvnRelease(String);

impl OvnRelease {
    pub const ARP_REMEDY: &str = "Update ovn-northd to 26.03.2, or see the troubleshooting guide.";

    /// `northd_internal_version` is the release, and then the versions of the schema and of the flows.
    pub fn from_internal_version(version: &str) -> Option<Self> {
        version.split_once('-').map(|(release, _)| Self(release.to_owned()))
    }

    /// OVN's commit 1b4058b9162c brought this fault, and 78659febda58 took it back.
    pub fn arp_fault(&self) -> Option<String> {
        matches!(self.0.as_str(), "26.03.0" | "26.03.1").then(|| {
            format!(
                "OVN {} drops ARP requests from an external network unless this chassis has a router's gateway on it",
                self.0
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_two_releases_drop_arp() {
        for (version, drops_arp) in [
            ("23.03.1-20.27.0-70.6", false),
            ("25.09.4-21.5.0-80.9", false),
            ("26.03.0-21.8.0-82.14", true),
            ("26.03.1-21.8.0-82.14", true),
            ("26.03.2-21.8.0-82.14", false),
            ("26.03.10-21.8.0-82.14", false),
            ("", false),
        ] {
            let fault = OvnRelease::from_internal_version(version).and_then(|release| release.arp_fault());
            assert_eq!(fault.is_some(), drops_arp, "{version}");
        }
    }
}
