//! Keeps the history within its age and its size.

use jiff::Timestamp;
use rusqlite::{Connection, Result};

use crate::config::HistoryLimits;

/// Pruning gives up after this many rounds, since connections that are still here can fill a store by themselves.
const MAX_ROUNDS: usize = 100;

fn number(database: &Connection, query: &str) -> Result<i64> {
    database.prepare_cached(query)?.query_row([], |row| row.get(0))
}

/// SQLite itself then refuses to go past the limit.
pub fn set_ceiling(database: &Connection, limits: HistoryLimits) -> Result<()> {
    let pages = limits.max_bytes as i64 / number(database, "PRAGMA page_size")?;
    number(database, &format!("PRAGMA max_page_count = {pages}")).map(drop)
}

pub fn forget_the_old(database: &Connection, limits: HistoryLimits, now: Timestamp) -> Result<()> {
    forget_before(database, now.as_microsecond() - limits.max_age.as_micros() as i64)
}

/// Deletes the oldest rows until a fifth of the size limit is free for the next batch. Messages go first while they
/// take more than a quarter of the limit.
pub fn make_room(database: &Connection, limits: HistoryLimits, now: Timestamp) -> Result<()> {
    let room = limits.max_bytes as i64;
    for _ in 0..MAX_ROUNDS {
        let pages = number(database, "PRAGMA page_count")? - number(database, "PRAGMA freelist_count")?;
        if pages * number(database, "PRAGMA page_size")? <= room / 5 * 4 {
            break;
        }
        let oldest_tenth = |tables: &[&str]| -> Result<i64> {
            let mut oldest = now.as_microsecond();
            for table in tables {
                oldest = oldest
                    .min(number(database, &format!("SELECT coalesce(min(time), {oldest}) FROM {table}"))?);
            }
            Ok(oldest + (now.as_microsecond() - oldest) / 10 + 1)
        };
        if number(database, "SELECT coalesce(sum(length(text) + 16), 0) FROM messages")? > room / 4 {
            delete_before(database, "messages", oldest_tenth(&["messages"])?)?;
        } else {
            forget_before(database, oldest_tenth(&["events", "rekeys"])?)?;
        }
    }
    Ok(())
}

/// Gives free pages back to the file system, which matters after the limit has been lowered.
pub fn shrink(database: &Connection) -> Result<()> {
    let mut vacuum = database.prepare("PRAGMA incremental_vacuum")?;
    vacuum.query_map([], |_| Ok(()))?.collect()
}

fn forget_before(database: &Connection, horizon: i64) -> Result<()> {
    for table in ["events", "rekeys", "messages"] {
        delete_before(database, table, horizon)?;
    }
    // A key can be used again, so a connection's last messages must go with it.
    let departed = "SELECT key FROM connections WHERE NOT is_here AND changed < ?";
    for table in ["events", "rekeys", "messages"] {
        database.execute(&format!("DELETE FROM {table} WHERE connection IN ({departed})"), [horizon])?;
    }
    database.execute(&format!("DELETE FROM connections WHERE key IN ({departed})"), [horizon])?;
    database.execute("UPDATE marks SET horizon = max(horizon, ?)", [horizon]).map(drop)
}

/// Naming the connections lets SQLite use the primary key.
fn delete_before(database: &Connection, table: &str, time: i64) -> Result<()> {
    let statement =
        format!("DELETE FROM {table} WHERE connection IN (SELECT key FROM connections) AND time < ?");
    database.execute(&statement, [time]).map(drop)
}
