//! Files that only the agent's user may read, written so that a crash never leaves half of one.

use std::{
    fs::{self, DirBuilder, OpenOptions},
    io::{self, Read, Seek, SeekFrom, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, OpenOptionsExt},
    },
    path::Path,
    str::FromStr,
};

use anyhow::{Context, Result, anyhow, ensure};
use nix::{fcntl::OFlag, sys::stat::Mode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub fn create_directory(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}

/// Replaces the file in one step, with mode 0600. A power cut may still leave it empty.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    replace(path, contents.as_ref(), |_| Ok(()))
}

/// Replaces the file as `write` does, but waits for the disk.
pub fn write_durably(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    replace(path, contents.as_ref(), fs::File::sync_all)
}

fn replace(path: &Path, contents: &[u8], finish: fn(&fs::File) -> io::Result<()>) -> Result<()> {
    let temporary = path.with_added_extension("new");
    let replace = || {
        ignore_missing(fs::remove_file(&temporary))?;
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&temporary)?;
        file.write_all(contents)?;
        finish(&file)?;
        fs::rename(&temporary, path)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    ignore_missing(fs::read(path)).with_context(|| format!("cannot read {}", path.display()))
}

/// Fails if the `version` field, which each of our JSON files has, is not `known`. Damaged text passes.
pub fn check_format(json: &[u8], known: u32) -> Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let version = serde_json::from_slice(json).map_or(known, |Versioned { version }| version);
    ensure!(version == known, "it has format {version}, and this release reads {known}");
    Ok(())
}

/// A JSON file in a router's directory that says what cannot be read back from its daemon.
pub trait Record: Serialize + DeserializeOwned {
    const FILE: &str;
    const VERSION: u32;

    /// Returns `None` if the file is missing or damaged. A file from a later release is an error, which leaves
    /// the daemon alone.
    fn read(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(Self::FILE);
        let Some(bytes) = read(&path)? else { return Ok(None) };
        check_format(&bytes, Self::VERSION).map_err(|error| anyhow!("{}: {error}", path.display()))?;
        Ok(serde_json::from_slice(&bytes).ok())
    }

    fn write(&self, directory: &Path) -> Result<()> {
        write(&directory.join(Self::FILE), serde_json::to_vec(self)?)
    }
}

/// Removes a file or a whole directory, if it exists.
pub fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    ignore_missing(removed).map(drop).with_context(|| format!("cannot remove {}", path.display()))
}

/// Returns a short path to a unix socket, whose address may have only 107 bytes. The path is valid while
/// the returned file is open.
pub fn socket_path(directory: &Path, name: &str) -> io::Result<(fs::File, String)> {
    let directory = fs::File::open(directory)?;
    let path = format!("/proc/self/fd/{}/{name}", directory.as_raw_fd());
    Ok((directory, path))
}

/// Opens a file that a daemon may have swapped for a link, a pipe or a device. `flags` may add `O_PATH`.
///
/// The returned path leads to the same file for as long as that is open.
pub(crate) fn open_untrusted(
    path: &Path,
    flags: OFlag,
    is_expected: fn(&fs::FileType) -> bool,
) -> io::Result<(fs::File, String)> {
    // With musl, `OpenOptions` takes `O_PATH` for an access mode and drops it.
    let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    let file = fs::File::from(nix::fcntl::open(path, flags, Mode::empty())?);
    if !is_expected(&file.metadata()?.file_type()) {
        return Err(io::ErrorKind::NotFound.into());
    }
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok((file, path))
}

/// Returns the last 64 KiB of a daemon's log, or nothing if that cannot be read.
pub(crate) fn tail(path: &Path) -> String {
    tail_of(path, 1 << 16).unwrap_or_default()
}

pub(crate) fn tail_of(path: &Path, length: u64) -> io::Result<String> {
    let ((mut file, _), mut bytes) =
        (open_untrusted(path, OFlag::empty(), fs::FileType::is_file)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(length)))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The entries of `directory` whose name, less any extension, is a `T`.
pub fn list<T: FromStr>(directory: &Path) -> Result<Vec<T>> {
    let entries = ignore_missing(fs::read_dir(directory))
        .with_context(|| format!("cannot list {}", directory.display()))?;
    Ok(entries
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.path().file_stem()?.to_str()?.parse().ok())
        .collect())
}

fn ignore_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_replaced_file_is_private_whatever_was_there() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("key");
        for leftover in [&path, &directory.path().join("key.new")] {
            fs::write(leftover, "readable").unwrap();
        }
        write(&path, "secret").unwrap();
        assert_eq!(read(&path).unwrap().unwrap(), b"secret");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        remove(&path).unwrap();
        remove(&path).unwrap();
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
    }
}
