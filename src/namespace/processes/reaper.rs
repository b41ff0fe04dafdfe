//! Collects the exit status of the daemons that the agent started, so that none stays a zombie.

use nix::{
    sys::wait::{WaitPidFlag, WaitStatus, waitpid},
    unistd::Pid,
};
use parking_lot::Mutex;

static CHILDREN: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

pub(super) fn reap_later(pid: Pid) {
    CHILDREN.lock().push(pid);
    // It may have ended, and raised its SIGCHLD, before it was on the list.
    reap_where(|child| child == pid);
}

/// Collects the daemons that we started and that have ended. Call it on SIGCHLD.
pub fn reap() {
    reap_where(|_| true);
}

fn reap_where(chosen: impl Fn(Pid) -> bool) {
    let is_alive = |pid| waitpid(pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive);
    CHILDREN.lock().retain(|&pid| !chosen(pid) || is_alive(pid));
}
