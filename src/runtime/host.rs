//! What the process needs of its host before it touches anything.

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::Path};

use anyhow::{Context, Result, bail, ensure};
use caps::{CapSet, Capability};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::storage;

const NEEDED: [(Capability, &str); 5] = [
    (Capability::CAP_NET_ADMIN, "to configure ports and IPsec"),
    (Capability::CAP_SYS_ADMIN, "to make and enter namespaces"),
    (Capability::CAP_DAC_OVERRIDE, "to write to /run/netns"),
    (Capability::CAP_NET_BIND_SERVICE, "for IKE's port 500"),
    (Capability::CAP_NET_RAW, "for the IPsec daemon's sockets"),
];
const NEEDED_FOR_TAKEOVER: [Capability; 2] = [Capability::CAP_KILL, Capability::CAP_SYS_PTRACE];
/// Each router holds up to five descriptors. The daemons inherit this limit, and some close every number below it.
const OPEN_FILES: u64 = 16384;

pub fn check_capabilities() -> Result<()> {
    let held = caps::read(None, CapSet::Permitted).context("cannot read this process's capabilities")?;
    // A file whose capabilities are only permitted can be run in a container that withholds the optional ones.
    caps::set(None, CapSet::Effective, &held).context("cannot use this process's capabilities")?;
    let missing = NEEDED.iter().filter(|(capability, _)| !held.contains(capability));
    let missing: Vec<_> = missing.map(|(capability, purpose)| format!("{capability} ({purpose})")).collect();
    ensure!(missing.is_empty(), "missing capabilities: {}", missing.join(", "));
    for capability in NEEDED_FOR_TAKEOVER.iter().filter(|capability| !held.contains(capability)) {
        tracing::info!("without {capability}, daemons that root started cannot be taken over or stopped");
    }
    Ok(())
}

/// Keeps out a second instance for as long as the file is open.
pub fn lock(config_base_dir: &Path) -> Result<File> {
    storage::create_directory(config_base_dir)?;
    let path = config_base_dir.join("agent.lock");
    let file = File::options().create(true).append(true).mode(0o600).open(&path);
    let file = file.with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Err(std::fs::TryLockError::WouldBlock) => {
            bail!("another instance is running: it holds the lock {}", path.display())
        }
        locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
    }
    Ok(file)
}

pub fn raise_open_file_limit() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(OPEN_FILES)), hard);
    }
}
