//! Where a command's output goes.

use std::{
    env,
    fs::{File, Permissions},
    io::{self, IsTerminal, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result, ensure};

const PRIVATE: u32 = 0o600;

pub fn is_coloured() -> bool {
    io::stdout().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Returns false once nobody reads, as after `head`.
pub fn print(text: &str) -> bool {
    let mut stdout = io::stdout();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).is_ok()
}

/// A closed stderr fails no command.
pub fn remark(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Opens a file that only its owner may read, or standard output for `-`.
pub fn create(path: &Path) -> Result<Box<dyn Write>> {
    if path == Path::new("-") {
        ensure!(!io::stdout().is_terminal(), "this is no text, so it is not written to a terminal");
        return Ok(Box::new(io::stdout()));
    }
    Ok(Box::new(open_private(path).with_context(|| format!("cannot write {}", path.display()))?))
}

/// A file that exists would keep its mode. A device or a pipe is left as it is.
fn open_private(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).mode(PRIVATE).open(path)?;
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(PRIVATE))?;
        file.set_len(0)?;
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_existing_file_becomes_private_and_empty() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("bundle");
        fs::write(&path, "an earlier bundle").unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
        create(&path).unwrap().write_all(b"new").unwrap();
        let mode = path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((mode, fs::read(&path).unwrap()), (0o600, b"new".to_vec()));
    }
}
