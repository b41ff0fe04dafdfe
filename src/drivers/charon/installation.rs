//! Finds strongSwan on the host.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::namespace::find_program;

const PROGRAM_FOLDERS: [&str; 4] =
    ["/usr/lib/ipsec", "/usr/libexec/strongswan", "/usr/libexec/ipsec", "/usr/local/libexec/ipsec"];
const PLUGIN_FOLDERS: [&str; 4] = [
    "/usr/lib/ipsec/plugins",
    "/usr/lib64/strongswan/plugins",
    "/usr/lib/strongswan/plugins",
    "/usr/local/lib/ipsec/plugins",
];

pub struct Installation {
    /// This folder holds `charon`, and `starter` and `stroke` if they are installed.
    pub programs: PathBuf,
    /// There is no such folder for a build with its plugins compiled in.
    plugins: Option<PathBuf>,
}

impl Installation {
    pub fn find() -> Result<Self> {
        let installed =
            PROGRAM_FOLDERS.into_iter().map(PathBuf::from).find(|folder| folder.join("charon").is_file());
        let programs =
            installed.or_else(|| Some(find_program("charon")?.parent()?.to_owned())).with_context(|| {
                format!(
                    "strongSwan is not installed: there is no charon in {} or PATH",
                    PROGRAM_FOLDERS.join(", ")
                )
            })?;
        Ok(Self {
            programs,
            plugins: PLUGIN_FOLDERS.into_iter().map(PathBuf::from).find(|folder| folder.is_dir()),
        })
    }

    pub fn has_plugin(&self, name: &str) -> bool {
        self.plugins.as_ref().is_none_or(|folder| folder.join(format!("libstrongswan-{name}.so")).exists())
    }
}
