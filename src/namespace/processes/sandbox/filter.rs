//! The system calls that no IPsec daemon or updown script needs, and that lead out of a sandbox.
//!
//! It is a list of what is refused, so that operators' plugins and scripts keep working.

use std::{collections::BTreeMap, env};

use nix::libc::*;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

#[rustfmt::skip]
const REFUSED: &[c_long] = &[
    // These reach other processes.
    SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd, SYS_kcmp,
    // These change what the process sees.
    SYS_unshare, SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_open_by_handle_at,
    SYS_open_tree, SYS_move_mount, SYS_fsopen, SYS_fsmount, SYS_fspick, SYS_mount_setattr,
    // All processes of a user share these.
    SYS_keyctl, SYS_add_key, SYS_request_key, SYS_shmget, SYS_shmat, SYS_shmctl, SYS_msgget, SYS_msgsnd, SYS_msgrcv,
    SYS_msgctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl, SYS_mq_open, SYS_mq_unlink,
    // These open much of the kernel to attack.
    SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_io_uring_setup, SYS_syslog, SYS_kexec_load, SYS_init_module,
    SYS_finit_module, SYS_delete_module,
];
/// x86-64 may also take each call under this bit, and some under these numbers of their own.
const X32: c_long = 0x4000_0000;
const X32_ONLY: std::ops::RangeInclusive<c_long> = 512..=547;

/// Fails on an architecture that seccompiler does not know.
pub fn build() -> Result<Vec<BpfProgram>, BackendError> {
    let first_argument = |test, value: c_int| {
        SeccompRule::new(vec![SeccompCondition::new(0, SeccompCmpArgLen::Dword, test, value as u64)?])
    };
    let mut refused: BTreeMap<_, _> = REFUSED.iter().map(|&call| (call, Vec::new())).collect();
    // A user namespace would give the process every capability, and vsock belongs to no network namespace.
    refused.insert(
        SYS_clone,
        vec![first_argument(SeccompCmpOp::MaskedEq(CLONE_NEWUSER as u64), CLONE_NEWUSER)?],
    );
    refused.insert(SYS_socket, vec![first_argument(SeccompCmpOp::Eq, AF_VSOCK)?]);
    // A filter cannot read clone3's flags. The C library falls back on clone if it seems to be missing.
    let mut missing = BTreeMap::from([(SYS_clone3, Vec::new())]);
    if cfg!(target_arch = "x86_64") {
        let calls: Vec<_> = refused.keys().chain(missing.keys()).copied().chain(X32_ONLY).collect();
        missing.extend(calls.into_iter().map(|call| (call | X32, Vec::new())));
    }
    let compile = |(calls, error): (_, c_int)| {
        let (refusal, architecture) = (SeccompAction::Errno(error as u32), env::consts::ARCH.try_into()?);
        SeccompFilter::new(calls, SeccompAction::Allow, refusal, architecture)?.try_into()
    };
    [(refused, EPERM), (missing, ENOSYS)].into_iter().map(compile).collect()
}
