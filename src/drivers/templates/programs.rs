//! Runs a daemon's control programs.

use std::{process::Output, time::Duration};

use anyhow::Result;
use tokio::time::timeout;

use crate::{
    drivers::{backend::Silent, context::Home},
    namespace::Launch,
};

const ANSWER_DEADLINE: Duration = Duration::from_secs(10);

/// Returns what a control program prints, or `None` if it fails. Without an answer, the error is `Silent`.
pub async fn ask(home: &Home, launch: Launch) -> Result<Option<String>> {
    if !home.etc().is_dir() || !home.run().is_dir() {
        return Ok(None);
    }
    let output =
        timeout(ANSWER_DEADLINE, launch.output(&home.namespace, b"")).await.map_err(|_| Silent)??;
    // A control program also succeeds if the daemon ends before it has said anything.
    Ok((output.status.success() && !output.stdout.is_empty())
        .then(|| String::from_utf8_lossy(&output.stdout).into_owned()))
}

/// Returns a program's standard output, followed by its standard error.
pub fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

/// Returns the end of what a program printed, on one line.
pub fn last_words(output: &Output) -> String {
    let text = printed(output);
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(4)..].join("; ")
}
