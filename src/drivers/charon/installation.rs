//! Finds strongSwan on the host.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result};

use crate::{drivers::Installed, namespace::find_program};

const PROGRAM_FOLDERS: [&str; 4] =
    ["/usr/lib/ipsec", "/usr/libexec/strongswan", "/usr/libexec/ipsec", "/usr/local/libexec/ipsec"];
const PLUGIN_FOLDERS: [&str; 4] = [
    "/usr/lib/ipsec/plugins",
    "/usr/lib64/strongswan/plugins",
    "/usr/lib/strongswan/plugins",
    "/usr/local/lib/ipsec/plugins",
];

/// Some of the API's algorithms need one of these.
const ALGORITHM_PLUGINS: [&str; 6] = ["openssl", "kdf", "xcbc", "cmac", "ctr", "ccm"];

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

    pub(crate) fn describe(&self, driver: &str) -> Result<Installed> {
        let output = Command::new(self.programs.join("charon"))
            .arg("--version")
            .output()
            .context("cannot run charon")?;
        let said = String::from_utf8_lossy(&output.stdout);
        let release = said
            .find("strongSwan")
            .map(|at| said[at..].trim())
            .context("charon does not give its version")?;
        let library = self.plugins.as_ref().map(|folder| folder.with_file_name("libcharon.so.0"));
        Ok(Installed {
            description: format!("{release}, under the {driver} driver"),
            missing_plugins: ALGORITHM_PLUGINS.into_iter().filter(|name| !self.has_plugin(name)).collect(),
            lacks_ikev1: library.is_some_and(|path| super::lacks_ikev1(&[&path])),
        })
    }

    pub fn has_plugin(&self, name: &str) -> bool {
        self.plugins.as_ref().is_none_or(|folder| folder.join(format!("libstrongswan-{name}.so")).exists())
    }
}
