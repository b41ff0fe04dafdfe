//! Kernel settings of the calling thread's namespace.

use std::{fs, io};

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};

use super::rtnl;
use crate::namespace::netns::detach_mounts;

/// Turns `/proc/sys/net/<name>` on. Call it only on a thread of its own.
pub async fn enable(name: &str) -> Result<()> {
    let path = format!("/proc/sys/net/{name}");
    let is_on = || fs::read(&path).is_ok_and(|value| value.starts_with(b"1"));
    if is_on() {
        return Ok(());
    }
    rtnl::in_turn(async { turn_on(&path) }).await.with_context(|| format!("cannot set {path}"))?;
    ensure!(is_on(), "{path} stays off");
    Ok(())
}

fn turn_on(path: &str) -> Result<()> {
    match fs::write(path, "1") {
        // Container engines mount /proc/sys read-only. A fresh /proc that only this thread sees is not.
        Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => {
            detach_mounts()?;
            mount(Some("proc"), "/proc", Some("proc"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, None::<&str>)?;
            Ok(fs::write(path, "1")?)
        }
        written => Ok(written?),
    }
}
