//! Starting programs inside a namespace, with a clean environment and few capabilities.

use std::{
    env,
    ffi::{CString, OsStr, OsString},
    fs::File,
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    process::{Output, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use caps::{CapSet, Capability};
use nix::{
    fcntl::OFlag,
    mount::{MntFlags, MsFlags, mount, umount2},
    spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn},
    sys::{signal::SigSet, stat::Mode},
    unistd::{Pid, Uid},
};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use super::{daemons::OWNER_VARIABLE, reaper};
use crate::namespace::netns::{self, Namespace, detach_mounts};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const COMMAND_DEADLINE: Duration = Duration::from_secs(30);
/// glibc and musl know this flag, but nix does not.
const POSIX_SPAWN_SETSID: PosixSpawnFlags = PosixSpawnFlags::from_bits_retain(0x80);

const DAEMON_CAPABILITIES: &[Capability] =
    &[Capability::CAP_NET_ADMIN, Capability::CAP_NET_BIND_SERVICE, Capability::CAP_NET_RAW];
/// Commands may have to reach the control socket of a daemon that root started.
const COMMAND_CAPABILITIES: &[Capability] = &[Capability::CAP_NET_ADMIN, Capability::CAP_DAC_OVERRIDE];

/// Looks in `PATH`, then in the system folders, which an unprivileged user's `PATH` may lack.
pub fn find_program(name: &str) -> Option<PathBuf> {
    env::split_paths(&search_path()).map(|folder| folder.join(name)).find(|path| path.is_file())
}

fn search_path() -> OsString {
    let mut path = env::var_os("PATH").filter(|path| !path.is_empty()).unwrap_or(SYSTEM_PATH.into());
    path.extend([":", SYSTEM_PATH].map(OsStr::new));
    path
}

/// A program to start. No shell is involved, and no argument may hold a key: errors quote them.
#[derive(Clone, Debug)]
pub struct Launch {
    program: PathBuf,
    arguments: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    mounts: Vec<(PathBuf, PathBuf)>,
    expects_root: bool,
}

impl Launch {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self {
            program: program.into(),
            arguments: Vec::new(),
            environment: vec![("PATH".into(), search_path())],
            mounts: Vec::new(),
            expects_root: false,
        }
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Shows the program `source` in place of `target`. Mounts are made in the order given.
    pub fn mount(mut self, source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        self.mounts.push((source.into(), target.into()));
        self
    }

    /// Marks a program that needs only capabilities, but refuses to start unless `getuid` returns 0.
    pub fn expecting_root(self) -> Self {
        Self { expects_root: true, ..self }
    }

    /// Runs the program to its end, and fails with its error output unless it succeeds.
    pub async fn run(self, namespace: &Namespace, input: &[u8]) -> Result<String> {
        let shown = self.to_string();
        let output = self.output(namespace, input).await?;
        let message = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
        ensure!(
            output.status.success(),
            "{shown}: {}: {}",
            output.status,
            String::from_utf8_lossy(message).trim()
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Runs the program to its end, or kills it at the deadline.
    pub async fn output(self, namespace: &Namespace, input: &[u8]) -> Result<Output> {
        let shown = self.to_string();
        let spawn = move || {
            self.prepare_thread(COMMAND_CAPABILITIES)?;
            let mut command = Command::new(&self.program);
            command.args(&self.arguments).env_clear().envs(self.environment).kill_on_drop(true);
            Ok(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
        };
        let run = async {
            let mut child = namespace.run(spawn).await?;
            let stdin = child.stdin.take();
            // A program that fails early closes its input, and its exit status says more than EPIPE.
            let feed = async move { stdin?.write_all(input).await.ok() };
            let (_, output) =
                timeout(COMMAND_DEADLINE, futures::future::join(feed, child.wait_with_output())).await?;
            anyhow::Ok(output?)
        };
        run.await.with_context(|| format!("cannot run {shown}"))
    }

    /// Starts an IPsec daemon in a session of its own and with no pipe to us, so that it outlives the
    /// agent. Its output replaces the file `output`. `directory` marks it as that router's.
    pub async fn start_daemon(self, namespace: &Namespace, directory: &Path, output: &Path) -> Result<Pid> {
        let launch = self.env(OWNER_VARIABLE, directory);
        let shown = launch.to_string();
        let output = output.to_owned();
        let spawn = move || {
            let flags =
                OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC | OFlag::O_APPEND | OFlag::O_CLOEXEC;
            let output = nix::fcntl::open(&output, flags, Mode::S_IRUSR | Mode::S_IWUSR)?;
            launch.prepare_thread(DAEMON_CAPABILITIES)?;
            launch.spawn_detached(output.as_raw_fd())
        };
        let pid = namespace.run(spawn).await.with_context(|| format!("cannot start {shown}"))?;
        reaper::reap_later(pid);
        Ok(pid)
    }

    fn spawn_detached(&self, output: i32) -> Result<Pid> {
        let mut files = PosixSpawnFileActions::init()?;
        let nothing = File::open("/dev/null")?;
        files.add_dup2(nothing.as_raw_fd(), 0)?;
        files.add_dup2(output, 1)?;
        files.add_dup2(output, 2)?;
        let mut attributes = PosixSpawnAttr::init()?;
        attributes.set_sigdefault(&SigSet::all())?;
        attributes.set_flags(POSIX_SPAWN_SETSID | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF)?;

        let arguments =
            [self.program.as_os_str()].into_iter().chain(self.arguments.iter().map(AsRef::as_ref));
        let arguments: Result<Vec<_>, _> = arguments.map(|word| CString::new(word.as_bytes())).collect();
        let entry = |(name, value): &(OsString, OsString)| {
            CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())
        };
        let environment: Result<Vec<_>, _> = self.environment.iter().map(entry).collect();
        Ok(posix_spawn(&self.program, &files, &attributes, &arguments?, &environment?)?)
    }

    /// A child inherits the mounts, capabilities and seccomp filter of the thread that starts it.
    fn prepare_thread(&self, capabilities: &[Capability]) -> Result<()> {
        if !self.mounts.is_empty() {
            detach_mounts()?;
            // Otherwise each daemon would hold a copy of every other router's namespace mount.
            let _ = umount2(netns::DIRECTORY, MntFlags::MNT_DETACH);
        }
        for (source, target) in &self.mounts {
            mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>)
                .with_context(|| format!("cannot mount {} on {}", source.display(), target.display()))?;
        }
        if !Uid::effective().is_root() {
            caps::set(None, CapSet::Inheritable, &capabilities.iter().copied().collect())?;
            for &capability in capabilities {
                caps::raise(None, CapSet::Ambient, capability)?;
            }
            if self.expects_root {
                make_getuid_return_zero()
                    .context("it must see user id 0: allow seccomp filters, or run as root")?;
            }
        }
        Ok(())
    }
}

impl std::fmt::Display for Launch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.program.display())?;
        self.arguments.iter().try_for_each(|argument| write!(f, " {}", argument.display()))
    }
}

/// The filter grants nothing: the kernel goes on checking the real user and its capabilities.
fn make_getuid_return_zero() -> Result<()> {
    let calls = [(nix::libc::SYS_getuid as _, Vec::new())].into();
    let architecture = env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, SeccompAction::Errno(0), architecture)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
