//! The files that a confined program sees: a new root, with only what is mounted into it.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    mount::{MntFlags, MsFlags, mount, umount2},
    sys::stat::{Mode, SFlag, mknod},
    unistd::{chdir, pivot_root},
};
use procfs::{
    FromRead,
    process::{MountInfo, MountInfos},
};

use crate::namespace::netns;

const NONE: Option<&str> = None;
/// These are shown as they are, if the host has them. On most hosts all but the first are links.
const PROGRAMS: [&str; 6] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"];
/// A build from source keeps its settings, and its keys, among the programs.
const HIDDEN: [&str; 2] = ["/usr/etc", "/usr/local/etc"];
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/net/tun"];
const SETTINGS: [&str; 9] = [
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/nsswitch.conf",
    "/etc/passwd",
    "/etc/group",
    "/etc/alternatives",
    "/etc/crypto-policies",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/tls/openssl.cnf",
];

/// What a program may see beyond the host's programs and libraries. A path that does not exist is left out.
#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    pub read_only: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
}

/// Shows a program `source` in place of `target`.
#[derive(Clone, Debug)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    /// This counts only in a sandbox.
    pub is_writable: bool,
}

impl Sandbox {
    /// Changes the root of the calling thread, which must have mounts of its own.
    pub(in crate::namespace) fn enter(&self, program: &Path, mounts: &[Mount]) -> Result<()> {
        // This folder is sure to exist, and nothing in it is needed.
        let root = Root(fs::canonicalize(netns::DIRECTORY)?);
        root.lay_out()?;

        let has_own_etc = mounts.iter().any(|mount| mount.target == Path::new("/etc"));
        let fixed = DEVICES.iter().chain(SETTINGS.iter().filter(|_| !has_own_etc)).map(Path::new);
        let programs =
            program.parent().filter(|folder| !PROGRAMS.iter().any(|shown| folder.starts_with(shown)));
        for path in fixed.chain(programs).chain(self.read_only.iter().map(AsRef::as_ref)) {
            root.show_if_present(path)?;
        }
        for mount in mounts.iter().filter(|mount| !mount.is_writable) {
            root.show(&mount.source, &mount.target)?;
        }
        root.seal_mounts()?;
        self.writable.iter().try_for_each(|path| root.show_if_present(path))?;
        for mount in mounts.iter().filter(|mount| mount.is_writable) {
            root.show(&mount.source, &mount.target)?;
        }
        seal(&root.0)?;
        root.enter()
    }
}

/// The new root, at the place where it is built.
struct Root(PathBuf);

impl Root {
    fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        self.0.join(inside.as_ref().strip_prefix("/").unwrap_or(inside.as_ref()))
    }

    fn lay_out(&self) -> Result<()> {
        mount_empty(&self.0)?;
        for folder in ["/proc", "/run", "/var", "/tmp"] {
            fs::create_dir(self.path(folder))?;
        }
        symlink("../run", self.path("/var/run"))?;
        mount_empty(&self.path("/tmp"))?;
        for path in PROGRAMS.map(Path::new) {
            match path.read_link() {
                Ok(target) => symlink(target, self.path(path))?,
                Err(_) => self.show_if_present(path)?,
            }
        }
        HIDDEN
            .iter()
            .map(|path| self.path(path))
            .filter(|path| path.is_dir())
            .try_for_each(|path| mount_empty(&path))
    }

    fn show_if_present(&self, path: &Path) -> Result<()> {
        if path.exists() { self.show(path, path) } else { Ok(()) }
    }

    fn show(&self, source: &Path, target: &Path) -> Result<()> {
        let place = self.path(target);
        let show = || {
            if source.is_dir() {
                fs::create_dir_all(&place)?;
            } else if !place.exists() {
                fs::create_dir_all(place.parent().unwrap_or(&self.0))?;
                // Another thread's fork could keep an opened file open, and the root could then not be sealed.
                mknod(&place, SFlag::S_IFREG, Mode::S_IRUSR, 0)?;
            }
            anyhow::Ok(bind(source, &place)?)
        };
        show().with_context(|| format!("cannot show {} in the sandbox", source.display()))
    }

    /// A mount that came along inside another keeps its own flags, so each is made read-only by itself.
    fn seal_mounts(&self) -> Result<()> {
        let scratch = self.path("/tmp");
        for MountInfo { mount_point: place, .. } in MountInfos::from_file("/proc/thread-self/mountinfo")? {
            if place.starts_with(&self.0) && place != self.0 && place != scratch {
                match seal(&place) {
                    // A later mount has covered it.
                    Ok(()) | Err(Errno::ENOENT | Errno::EINVAL) => {}
                    Err(error) => {
                        return Err(error).with_context(|| format!("cannot protect {}", place.display()));
                    }
                }
            }
        }
        Ok(())
    }

    fn enter(&self) -> Result<()> {
        chdir(&self.0)?;
        match pivot_root(".", ".") {
            Ok(()) => umount2(".", MntFlags::MNT_DETACH)?,
            Err(_) => self.cover_old_root()?,
        }
        Ok(chdir("/")?)
    }

    /// The kernel cannot swap out an initramfs, or the root of a chroot. There each entry is covered instead.
    fn cover_old_root(&self) -> Result<()> {
        let mut entries: Vec<_> = fs::read_dir("/")?.flatten().map(|entry| entry.path()).collect();
        entries.retain(|entry| !entry.is_symlink());
        // The new root is out of reach once the folder that holds it is covered.
        entries.sort_by_key(|entry| self.0.starts_with(entry));
        for entry in entries {
            if self.path(&entry).exists() {
                bind(&self.path(&entry), &entry)?;
            } else if entry.is_dir() {
                mount_empty(&entry).and_then(|()| Ok(seal(&entry)?))?;
            } else {
                bind(&self.path("/dev/null"), &entry)?;
            }
        }
        Ok(seal(Path::new("/"))?)
    }
}

fn mount_empty(place: &Path) -> Result<()> {
    mount(
        Some("sandbox"),
        place,
        Some("tmpfs"),
        MsFlags::MS_NOSUID | MsFlags::MS_NODEV,
        Some("size=16m,mode=755"),
    )
    .with_context(|| format!("cannot mount a tmpfs on {}", place.display()))
}

fn bind(source: &Path, place: &Path) -> nix::Result<()> {
    mount(Some(source), place, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)
}

fn seal(place: &Path) -> nix::Result<()> {
    let flags = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | MsFlags::MS_NOSUID;
    mount(NONE, place, NONE, flags, NONE)
}
