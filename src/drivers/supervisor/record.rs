//! What a daemon was last given, which cannot be read back from it. The record outlives the daemon.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::choices::Choices;
use crate::{
    drivers::{
        backend::{Abilities, Interface},
        names::digest,
    },
    model::{ConnectionId, Invalid, Settings},
    storage::Record as Stored,
};

/// This is the whole of `files.json`. Its strings are digests, except for the salt, the choices and the refusals.
/// An empty digest is one that is not known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub salt: String,
    /// The daemon started with this `Digests::setup`.
    pub setup: String,
    pub shared: String,
    #[serde(rename = "files")]
    pub whole: String,
    pub connections: BTreeMap<ConnectionId, Entry>,
    #[serde(default, skip_serializing_if = "Choices::is_empty")]
    pub choices: Choices,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The connection's SAs were made from settings with this `settings_digest`.
    pub settings: String,
    /// The daemon was given text with this digest.
    pub text: String,
    /// Why the daemon would not load that text.
    pub refusal: Option<Invalid>,
}

/// `strongswan.json` has only the salt, the choices and each `Entry::settings`, since VICI has no text.
#[derive(Serialize, Deserialize)]
struct ViciRecord {
    version: u32,
    salt: String,
    #[serde(rename = "inherited")]
    settings: BTreeMap<ConnectionId, String>,
    #[serde(default, skip_serializing_if = "Choices::is_empty")]
    choices: Choices,
}

impl Stored for Record {
    const FILE: &str = "files.json";
    const VERSION: u32 = 1;
}

impl Stored for ViciRecord {
    const FILE: &str = "strongswan.json";
    const VERSION: u32 = 1;
}

impl Record {
    pub fn fresh() -> Self {
        Self::with_salt(Uuid::new_v4().simple().to_string())
    }

    pub fn with_salt(salt: String) -> Self {
        Self { version: Self::VERSION, salt, ..Self::default() }
    }

    pub fn read(directory: &Path, interface: Interface) -> Result<Option<Self>> {
        if interface == Interface::Files {
            return Stored::read(directory);
        }
        let entry = |(id, settings)| (id, Entry { settings, ..Entry::default() });
        Ok(ViciRecord::read(directory)?.map(|stored| Self {
            connections: stored.settings.into_iter().map(entry).collect(),
            choices: stored.choices,
            ..Self::with_salt(stored.salt)
        }))
    }

    pub fn write(&self, directory: &Path, interface: Interface) -> Result<()> {
        if interface == Interface::Files {
            return Stored::write(self, directory);
        }
        let settings = self.connections.iter().map(|(&id, entry)| (id, entry.settings.clone())).collect();
        ViciRecord {
            version: ViciRecord::VERSION,
            salt: self.salt.clone(),
            settings,
            choices: self.choices.clone(),
        }
        .write(directory)
    }

    /// Notes that a new daemon has started, and has been given nothing else yet.
    pub fn note_start(&mut self, setup: &str) {
        self.setup = setup.into();
        self.shared.clear();
        self.whole.clear();
        for entry in self.connections.values_mut() {
            entry.text.clear();
        }
    }

    /// Whether the connection's SAs were made from these settings. Unknown settings are taken to be the same.
    pub fn has(&self, id: ConnectionId, settings_digest: &str) -> bool {
        self.connections
            .get(&id)
            .is_some_and(|entry| ["", settings_digest].contains(&entry.settings.as_str()))
    }
}

/// Stored records hold this digest. A change to what it covers renegotiates every tunnel on upgrade.
pub fn settings_digest(child_name: &str, settings: &Settings, abilities: Abilities) -> String {
    if !abilities.loading_ends_sas {
        return child_name.into();
    }
    // These settings could not take effect while the SA lasts.
    let timeout = settings.dpd.timeout.to_string();
    digest([child_name, settings.initiator.as_str(), settings.dpd.action.as_str(), &timeout])
}
