//! The file that marks a drained chassis. Root may have written it, so the agent only looks whether it is there.

use std::path::Path;

use anyhow::Result;

use crate::storage;

/// A later format must take another name.
const NAME: &str = "drained";

pub fn is_set(config_base_dir: &Path) -> bool {
    config_base_dir.join(NAME).exists()
}

pub fn set(config_base_dir: &Path, is_drained: bool) -> Result<()> {
    let path = config_base_dir.join(NAME);
    if is_drained { storage::write_durably(&path, "") } else { storage::remove(&path) }
}
