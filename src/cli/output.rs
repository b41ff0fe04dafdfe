//! Where a command's output goes.

use std::{
    env,
    fs::File,
    io::{self, IsTerminal, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, Result, ensure};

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

/// Opens a file, or standard output for `-`. Only its owner may read a new file; an existing one keeps its mode.
pub fn create(path: &Path) -> Result<Box<dyn Write>> {
    if path == Path::new("-") {
        ensure!(!io::stdout().is_terminal(), "this is no text, so it is not written to a terminal");
        return Ok(Box::new(io::stdout()));
    }
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    Ok(Box::new(file.with_context(|| format!("cannot write {}", path.display()))?))
}
