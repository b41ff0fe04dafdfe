//! Times, sizes and lists as people read them.

use std::fmt::Display;

use jiff::Timestamp;

pub fn age(since: Timestamp, now: Timestamp) -> String {
    length(now.duration_since(since).as_secs())
}

pub fn length(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{:02}h", seconds / 86400, seconds % 86400 / 3600),
    }
}

pub fn size(bytes: u64) -> String {
    match (bytes.max(1).ilog2() / 10).min(4) {
        0 => format!("{bytes} B"),
        power => format!(
            "{:.1} {}",
            bytes as f64 / 1024f64.powi(power as i32),
            ["KiB", "MiB", "GiB", "TiB"][power as usize - 1]
        ),
    }
}

/// A connection may have hundreds of subnets.
pub fn list(items: &[impl Display]) -> String {
    const SHOWN: usize = 8;
    let shown = Vec::from_iter(items.iter().take(SHOWN).map(ToString::to_string)).join(", ");
    if items.len() > SHOWN { format!("{shown} and {} more", items.len() - SHOWN) } else { shown }
}
