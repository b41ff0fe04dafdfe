//! Gives each router's daemon an equal share of the CPU, at most one core, and a limit on processes.
//!
//! The groups are threaded ones under the agent's own. Any other kind would forbid the agent's group to hold a
//! process, and systemd could not start the next agent in it.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use nix::unistd::Pid;
use tokio::time::{Instant, sleep};

use crate::model::RouterId;

const ROOT: &str = "/sys/fs/cgroup";
const SETTINGS: [(&str, &str); 3] =
    [("cgroup.type", "threaded"), ("cpu.max", "100000 100000"), ("pids.max", "256")];
/// A process that ends leaves its group last of all, and until then the kernel refuses to remove that.
const LEAVING: Duration = Duration::from_secs(2);

/// Fails without cgroup v2, whose line is the one that starts with `0::`.
fn own_group() -> io::Result<PathBuf> {
    let groups = fs::read_to_string("/proc/self/cgroup")?;
    let path = groups.lines().find_map(|line| line.strip_prefix("0::/")).ok_or(io::ErrorKind::Unsupported)?;
    Ok(Path::new(ROOT).join(path))
}

fn group(parent: &Path, router: RouterId) -> PathBuf {
    parent.join(format!("qvpn-{router}"))
}

/// Unlike `fs::write`, this makes no file where there is no cgroup.
fn set(path: PathBuf, value: &str) -> io::Result<()> {
    io::Write::write_all(&mut fs::File::options().write(true).open(path)?, value.as_bytes())
}

/// A move waits for every CPU, so it is done once the daemon runs and not before.
pub fn confine(router: RouterId, processes: &[Pid]) -> io::Result<()> {
    let parent = own_group()?;
    set(parent.join("cgroup.subtree_control"), "+cpu +pids")?;
    // systemd runs `ExecReload` in this group, and beside a threaded group no other kind can hold a process.
    if env::var_os("INVOCATION_ID").is_some() {
        fs::create_dir_all(parent.join(".control"))?;
        set(parent.join(".control/cgroup.type"), "threaded")?;
    }
    let group = group(&parent, router);
    fs::create_dir_all(&group)?;
    SETTINGS.into_iter().try_for_each(|(name, value)| set(group.join(name), value))?;
    processes.iter().try_for_each(|pid| set(group.join("cgroup.procs"), &pid.to_string()))
}

/// Call it when the router's daemons have ended. A group that stays is used again by the next one.
pub async fn remove(router: RouterId) {
    let Ok(parent) = own_group() else { return };
    let is_busy = |error: io::Error| error.kind() == io::ErrorKind::ResourceBusy;
    let deadline = Instant::now() + LEAVING;
    while fs::remove_dir(group(&parent, router)).is_err_and(is_busy) && Instant::now() < deadline {
        sleep(Duration::from_millis(5)).await;
    }
}
