//! What is known of the connections beyond the released `Observed` and `Snapshot`, which can gain no field.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ConnectionId, Warnings};

/// Each connection that stands by, with the one that sends in its place.
pub type Standbys = BTreeMap<ConnectionId, ConnectionId>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    pub warnings: Warnings,
    pub standbys: Standbys,
}

impl Details {
    /// Adds those of another router.
    pub fn include(&mut self, other: Self) {
        self.warnings.extend(other.warnings);
        self.standbys.extend(other.standbys);
    }
}
