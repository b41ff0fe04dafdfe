//! The little that cannot be read back from a running charon.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{model::ConnectionId, storage::Record};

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
        Self { version: Self::VERSION, salt: Uuid::new_v4().simple().to_string(), inherited: BTreeMap::new() }
    }
}

impl Record for Marker {
    const FILE: &str = "strongswan.json";
    const VERSION: u32 = 1;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::examples::connection_id, storage};

    #[test]
    fn format_1_opens_and_a_later_one_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let read = |text: &str| {
            storage::write(&directory.path().join("strongswan.json"), text).unwrap();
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
