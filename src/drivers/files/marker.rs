//! What the daemon was last given, which cannot be read back from it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    model::{ConnectionId, Invalid},
    storage::Record,
};

/// All its strings but the salt are digests. An empty one is not known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Marker {
    version: u32,
    pub salt: String,
    /// Of the `config setup` that the daemon started with.
    pub setup: String,
    /// Of the sections that belong to no connection.
    pub shared: String,
    pub files: String,
    pub connections: BTreeMap<ConnectionId, Applied>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    /// Of the settings that its SAs were made of.
    pub settings: String,
    /// Of the text that was loaded.
    pub text: String,
    /// Why the daemon would not load that text.
    pub refusal: Option<Invalid>,
}

impl Marker {
    pub fn fresh() -> Self {
        Self { version: Self::VERSION, salt: Uuid::new_v4().simple().to_string(), ..Self::default() }
    }
}

impl Record for Marker {
    const FILE: &str = "files.json";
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
            storage::write(&directory.path().join("files.json"), text).unwrap();
            Marker::read(directory.path())
        };
        let stored = r#"{"version":1,"salt":"s","setup":"a","shared":"b","files":"c","connections":
            {"00000000-0000-0000-0000-000000000301":{"settings":"d","text":"e","refusal":"no"}}}"#;
        let expected =
            Applied { settings: "d".into(), text: "e".into(), refusal: Some(Invalid("no".into())) };
        assert_eq!(read(stored).unwrap().unwrap().connections[&connection_id(1)], expected);
        assert_eq!(read(&stored[..20]).unwrap(), None);
        assert!(read(r#"{"version":2}"#).unwrap_err().to_string().contains("has format 2"));
    }
}
