//! Starting programs inside a namespace, with a clean environment and few capabilities.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use caps::{CapSet, Capability};
use nix::{
    fcntl::OFlag,
    libc,
    mount::{MntFlags, MsFlags, mount, umount2},
    sys::{
        signal::{SigHandler, Signal, signal},
        stat::Mode,
    },
    unistd::{Pid, Uid, setsid},
};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use super::{
    daemons::{OWNER_VARIABLE, note_start},
    reaper,
    sandbox::{self, InnerWalls, Mount, Sandbox},
};
use crate::namespace::netns::{self, Namespace, detach_mounts};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const COMMAND_DEADLINE: Duration = Duration::from_secs(30);
/// A command may pass on whatever a daemon tells it.
const MAX_OUTPUT: u64 = 64 << 20;

pub(super) const DAEMON_CAPABILITIES: &[Capability] =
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
    mounts: Vec<Mount>,
    sandbox: Option<Sandbox>,
    expects_root: bool,
}

impl Launch {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self {
            program: program.into(),
            arguments: Vec::new(),
            environment: vec![("PATH".into(), search_path())],
            mounts: Vec::new(),
            sandbox: None,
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
        self.mounts.push(Mount { source: source.into(), target: target.into(), is_writable: true });
        self
    }

    /// In a sandbox the program cannot write there, and this mount comes before all writable ones.
    pub(crate) fn mount_read_only(mut self, source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        self.mounts.push(Mount { source: source.into(), target: target.into(), is_writable: false });
        self
    }

    /// A daemon gets every wall of the sandbox. A command gets its files, since a daemon can plant links for it.
    pub(crate) fn confined_to(self, sandbox: Option<Sandbox>) -> Self {
        Self { sandbox, ..self }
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
            let mut command = tokio::process::Command::from(self.command());
            command.kill_on_drop(true);
            Ok(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
        };
        let run = async {
            let mut child = namespace.run(spawn).await?;
            let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
            // A program that fails early closes its input, and its exit status says more than EPIPE.
            let feed = async move { stdin?.write_all(input).await.ok() };
            let ending = async { tokio::try_join!(child.wait(), read_all(stdout), read_all(stderr)) };
            let (_, ended) = timeout(COMMAND_DEADLINE, futures::future::join(feed, ending)).await?;
            let (status, stdout, stderr) = ended?;
            anyhow::Ok(Output { status, stdout, stderr })
        };
        run.await.with_context(|| format!("cannot run {shown}"))
    }

    /// Starts an IPsec daemon in a session of its own and with no pipe to us, so that it outlives the
    /// agent. Its output replaces the file `output`. `directory` marks it as that router's.
    pub async fn start_daemon(self, namespace: &Namespace, directory: &Path, output: &Path) -> Result<Pid> {
        let launch = self.env(OWNER_VARIABLE, directory);
        let shown = launch.to_string();
        let (output, inode) = (output.to_owned(), namespace.inode());
        let spawn = move || {
            // AppArmor judges an inherited file by the path that it was opened with.
            let output = if let Some(inside) = launch.path_inside(&output) {
                launch.prepare_thread(DAEMON_CAPABILITIES)?;
                open_output(&inside, OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK)?
            } else {
                let opened = open_output(&output, OFlag::empty())?;
                launch.prepare_thread(DAEMON_CAPABILITIES)?;
                opened
            };
            let mut command = launch.command();
            command.stdin(File::open("/dev/null")?).stdout(output.try_clone()?).stderr(output);
            let walls = launch.sandbox.is_some().then(|| InnerWalls::prepare(DAEMON_CAPABILITIES));
            command.envs(walls.as_ref().map(|_| (sandbox::VARIABLE, "1")));
            spawn_detached(command, walls).inspect(|&pid| note_start(inode, pid))
        };
        let pid = namespace.run(spawn).await.with_context(|| format!("cannot start {shown}"))?;
        reaper::reap_later(pid);
        Ok(pid)
    }

    /// Returns where the program sees a file that is in one of its writable mounts.
    fn path_inside(&self, path: &Path) -> Option<PathBuf> {
        let mut writable = self.mounts.iter().rev().filter(|mount| mount.is_writable);
        writable.find_map(|mount| Some(mount.target.join(path.strip_prefix(&mount.source).ok()?)))
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env_clear().envs(self.environment.iter().cloned());
        command
    }

    fn prepare_mounts(&self) -> Result<()> {
        if self.mounts.is_empty() && self.sandbox.is_none() {
            return Ok(());
        }
        detach_mounts()?;
        // Otherwise each daemon would hold a copy of every other router's namespace mount.
        let _ = umount2(netns::DIRECTORY, MntFlags::MNT_DETACH);
        if let Some(sandbox) = &self.sandbox {
            return sandbox.enter(&self.program, &self.mounts).context("cannot make the sandbox");
        }
        for Mount { source, target, .. } in &self.mounts {
            mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>)
                .with_context(|| format!("cannot mount {} on {}", source.display(), target.display()))?;
        }
        Ok(())
    }

    /// A child inherits the mounts, capabilities and seccomp filter of the thread that starts it.
    fn prepare_thread(&self, capabilities: &[Capability]) -> Result<()> {
        self.prepare_mounts()?;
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

fn open_output(path: &Path, more: OFlag) -> nix::Result<OwnedFd> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC | OFlag::O_APPEND | OFlag::O_CLOEXEC;
    nix::fcntl::open(path, flags | more, Mode::S_IRUSR | Mode::S_IWUSR)
}

async fn read_all(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe
        && pipe.take(MAX_OUTPUT + 1).read_to_end(&mut bytes).await? as u64 > MAX_OUTPUT
    {
        return Err(io::Error::other("it prints more than 64 MiB"));
    }
    Ok(bytes)
}

#[allow(unsafe_code, reason = "only a process inside a PID namespace can mount its /proc")]
fn spawn_detached(mut command: Command, walls: Option<InnerWalls>) -> Result<Pid> {
    let in_child = move || {
        setsid()?;
        for each in Signal::iterator() {
            // A log that reaches the limit on file size must not end the daemon.
            let handler = if each == Signal::SIGXFSZ { SigHandler::SigIgn } else { SigHandler::SigDfl };
            // SAFETY: no handler is installed. The kernel refuses SIGKILL and SIGSTOP.
            let _ = unsafe { signal(each, handler) };
        }
        // SAFETY: the call only marks descriptors. A library's, or one that the agent was given, must not reach
        // a daemon.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
        walls.as_ref().map_or(Ok(()), InnerWalls::raise)
    };
    // SAFETY: the closure makes only system calls, and takes no lock.
    let child = unsafe { command.pre_exec(in_child) }.spawn()?;
    Ok(Pid::from_raw(child.id().try_into()?))
}

/// The filter grants nothing: the kernel goes on checking the real user and its capabilities.
fn make_getuid_return_zero() -> Result<()> {
    let calls = [(nix::libc::SYS_getuid as _, Vec::new())].into();
    let architecture = env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, SeccompAction::Errno(0), architecture)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
