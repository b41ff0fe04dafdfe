//! Confines an IPsec daemon, which parses packets from the Internet, to its own router.
//!
//! Each wall is tried, and one that the kernel or the container does not allow is left out. `inspect` then reads from
//! the running process which walls stand.

pub(super) mod cgroup;
mod files;
mod filter;

use std::{collections::HashSet, io};

use caps::{CapSet, Capability};
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    sys::{
        prctl,
        resource::{Resource, getrlimit, setrlimit},
    },
};
use seccompiler::BpfProgram;

pub(super) use self::files::Mount;
pub(crate) use self::files::Sandbox;

/// A daemon that has this variable was started in a sandbox.
pub(super) const VARIABLE: &str = "NEUTRON_VPN_SANDBOX";
pub(super) const MAX_FILE_BYTES: u64 = 256 << 20;
/// The kernel counts processes for the whole user, and not at all for root. The cgroup has the limit for one daemon.
const LIMITS: [(Resource, u64); 3] = [
    (Resource::RLIMIT_DATA, 1 << 30),
    (Resource::RLIMIT_FSIZE, MAX_FILE_BYTES),
    (Resource::RLIMIT_NPROC, 32768),
];

/// The walls that only the new process itself can raise, between `fork` and `exec`.
pub(super) struct InnerWalls {
    capabilities: HashSet<Capability>,
    filter: Option<BpfProgram>,
}

impl InnerWalls {
    /// Also does the calling thread's part, for good. Its next child is the first process of a PID namespace.
    pub fn prepare(capabilities: &[Capability]) -> Self {
        // This needs CAP_SETPCAP.
        for other in caps::runtime::thread_all_supported().iter().filter(|each| !capabilities.contains(each))
        {
            let _ = caps::drop(None, CapSet::Bounding, *other);
        }
        let _ = unshare(CloneFlags::CLONE_NEWPID);
        let held = caps::read(None, CapSet::Permitted).unwrap_or_default();
        Self {
            capabilities: capabilities.iter().copied().filter(|each| held.contains(each)).collect(),
            filter: filter::build().ok(),
        }
    }

    /// This makes only system calls, so it is safe after a fork.
    pub fn raise(&self) -> io::Result<()> {
        // pluto needs a /proc, even where it must show the other processes.
        let _ = mount_proc();
        for (resource, limit) in LIMITS {
            let (soft, hard) = getrlimit(resource)?;
            setrlimit(resource, soft.min(limit), hard.min(limit))?;
        }
        prctl::set_no_new_privs()?;
        for set in [CapSet::Inheritable, CapSet::Effective, CapSet::Permitted] {
            caps::set(None, set, &self.capabilities).map_err(|_| io::ErrorKind::PermissionDenied)?;
        }
        if let Some(filter) = &self.filter {
            let _ = seccompiler::apply_filter(filter);
        }
        Ok(())
    }
}

/// Root could otherwise set the host's `core_pattern`. The daemons need to write only their network's settings.
fn mount_proc() -> nix::Result<()> {
    let (none, plain) = (None::<&str>, MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC);
    mount(Some("proc"), "/proc", Some("proc"), plain, none)?;
    let _ = mount(Some("/proc/sys/net"), "/proc/sys/net", none, MsFlags::MS_BIND, none);
    mount(none, "/proc", none, plain | MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, none)
}
