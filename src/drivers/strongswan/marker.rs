//! The little that cannot be read back from a running charon.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{model::ConnectionId, storage};

const FILE: &str = "strongswan.json";
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marker {
    version: u32,
    pub salt: String,
    /// For each connection taken over from `ipsec.conf`, the child name that its SA stands for.
    /// It is empty until the connection's settings are known.
    pub inherited: BTreeMap<ConnectionId, String>,
}

impl Marker {
    pub fn fresh() -> Self {
        Self { version: VERSION, salt: Uuid::new_v4().simple().to_string(), inherited: BTreeMap::new() }
    }

    /// `None` if it is missing or damaged. One from a later release is an error, which leaves the daemon alone.
    pub fn read(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(FILE);
        let Some(bytes) = storage::read(&path)? else { return Ok(None) };
        if let Some(version) = storage::format_version(&bytes) {
            ensure!(
                version == VERSION,
                "{} has format {version}, and this release reads {VERSION}",
                path.display()
            );
        }
        Ok(serde_json::from_slice(&bytes).ok())
    }

    pub fn write(&self, directory: &Path) -> Result<()> {
        storage::write(&directory.join(FILE), serde_json::to_vec(self).context("cannot encode the marker")?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::connection_id;

    #[test]
    fn format_1_opens_and_a_later_one_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let read = |text: &str| {
            storage::write(&directory.path().join(FILE), text).unwrap();
            Marker::read(directory.path())
        };
        let stored = r#"{"version":1,"salt":"s","inherited":{"00000000-0000-0000-0000-000000000301":"c"}}"#;
        let expected =
            Marker { version: 1, salt: "s".into(), inherited: [(connection_id(1), "c".into())].into() };
        assert_eq!(read(stored).unwrap(), Some(expected));
        assert_eq!(read(&stored[..20]).unwrap(), None);
        assert!(read(r#"{"version":2}"#).unwrap_err().to_string().contains("has format 2"));
    }
}
