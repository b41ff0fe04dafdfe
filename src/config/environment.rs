//! What configuration takes from the process, apart from its flags and files.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

/// The process's surroundings. The type has no `Debug`, as variables may hold passwords.
#[derive(Clone)]
pub struct Environment {
    pub variables: BTreeMap<String, String>,
    /// The base name of `argv[0]`.
    pub program: String,
    pub host_name: String,
}

impl Environment {
    pub fn of_this_process() -> Self {
        let text = |text: &std::ffi::OsStr| text.to_string_lossy().into_owned();
        let program = std::env::args_os().next().and_then(|path| Path::new(&path).file_name().map(text));
        Self {
            variables: std::env::vars_os().map(|(name, value)| (text(&name), text(&value))).collect(),
            program: program.unwrap_or_else(|| env!("CARGO_PKG_NAME").into()),
            host_name: text(&nix::unistd::gethostname().unwrap_or_default()),
        }
    }

    fn home(&self) -> Option<PathBuf> {
        let from_passwd = || Some(nix::unistd::User::from_uid(nix::unistd::getuid()).ok()??.dir);
        self.variables.get("HOME").map(PathBuf::from).or_else(from_passwd)
    }

    pub(super) fn expand_home(&self, path: &Path) -> PathBuf {
        let expanded = path.strip_prefix("~").ok().and_then(|rest| Some(self.home()?.join(rest)));
        expanded.unwrap_or_else(|| path.into())
    }

    /// Lists the folders to search when no flag names a file, in order of preference.
    pub(super) fn search_path(&self) -> Vec<PathBuf> {
        let personal = self.home().into_iter().flat_map(|home| [home.join(".neutron"), home]);
        let snaps = ["SNAP_COMMON", "SNAP"].into_iter().filter_map(|name| self.variables.get(name));
        personal
            .chain(["/etc/neutron".into(), "/etc".into()])
            .chain(snaps.map(|root| Path::new(root).join("etc/neutron")))
            .collect()
    }
}
