//! The system calls that no IPsec daemon or updown script needs, and that lead out of a sandbox.
//!
//! It is a list of what is refused, so that operators' plugins and scripts keep working.

use std::{collections::BTreeMap, env};

use nix::libc::*;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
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
/// x86-64 may also take each call with this bit set. No other architecture has such numbers.
const X32: u32 = 0x4000_0000;

/// Fails on an architecture that seccompiler does not know.
pub fn build() -> Result<BpfProgram, BackendError> {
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
    let (refusal, architecture) = (SeccompAction::Errno(EPERM as u32), env::consts::ARCH.try_into()?);
    let filter = SeccompFilter::new(refused, SeccompAction::Allow, refusal, architecture)?;
    Ok(missing_calls().into_iter().chain(BpfProgram::try_from(filter)?).collect())
}

/// Makes x32 and clone3 seem to be missing: a filter cannot read clone3's flags, and the C library falls back on clone.
///
/// seccompiler has one refusal for each filter and no ranges, and a second filter would slow each start by a
/// millisecond.
fn missing_calls() -> [sock_filter; 4] {
    let instruction = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    [
        // The call's number is the first field of `seccomp_data`.
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        instruction(BPF_JMP | BPF_JGE | BPF_K, X32, 1, 0),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone3 as u32, 0, 1),
        instruction(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS as u32, 0, 0),
    ]
}
