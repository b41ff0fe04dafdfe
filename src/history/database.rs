//! Opens the history's file, and reads its columns.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rusqlite::{Connection, Error, ErrorCode, OpenFlags, Row, types::Type};

use crate::{
    model::{Invalid, Standing},
    storage,
};

const VERSION: u32 = 1;
/// The writer and the readers take turns, each for a fraction of a second.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

pub fn path(folder: &Path) -> PathBuf {
    folder.join("history.db")
}

/// Returns `None` for a file that has no tables yet. Even a reader may have to roll back what a crash has left.
pub fn open(path: &Path) -> Result<Option<Connection>> {
    let (database, version) = connect(path)?;
    Ok((version == VERSION).then_some(database))
}

fn connect(path: &Path) -> Result<(Connection, u32)> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let database = Connection::open_with_flags(path, flags)?;
    database.busy_timeout(BUSY_TIMEOUT)?;
    let version = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(version <= VERSION, "it has format {version}, and this release reads {VERSION}");
    Ok((database, version))
}

/// It uses a rollback journal. A write-ahead log is mapped into memory, and truncating it would kill the agent.
pub fn open_or_create(path: &Path) -> Result<Connection> {
    // Closing any other descriptor of an existing file would release SQLite's locks.
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    let (database, version) = connect(path)?;
    database.execute_batch(
        "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -128",
    )?;
    if version < VERSION {
        database.execute_batch(concat!(
            "PRAGMA auto_vacuum = INCREMENTAL; BEGIN;",
            include_str!("schema.sql"),
            "COMMIT"
        ))?;
    }
    Ok(database)
}

pub fn is_damage(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(Error::SqliteFailure(failure, _)) => {
            matches!(failure.code, ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        }
        Some(Error::FromSqlConversionFailure(..) | Error::InvalidColumnType(..)) => true,
        _ => false,
    }
}

/// Keeps a damaged file, in the place of any earlier one, and returns its new path.
pub fn set_aside(path: &Path) -> Result<PathBuf> {
    let kept = path.with_added_extension("damaged");
    fs::rename(path, &kept)?;
    storage::remove(&path.with_extension("db-journal"))?;
    Ok(kept)
}

pub fn optional<T: FromStr<Err = Invalid>>(row: &Row, column: usize) -> rusqlite::Result<Option<T>> {
    let word = row.get_ref(column)?.as_str_or_null()?.map(str::parse).transpose();
    word.map_err(|error: Invalid| Error::FromSqlConversionFailure(column, Type::Text, error.into()))
}

pub fn parsed<T: FromStr<Err = Invalid>>(row: &Row, column: usize) -> rusqlite::Result<T> {
    optional(row, column)?.ok_or(Error::InvalidColumnType(column, String::new(), Type::Null))
}

pub fn time(row: &Row, column: usize) -> rusqlite::Result<Timestamp> {
    Timestamp::from_microsecond(row.get(column)?)
        .map_err(|error| Error::FromSqlConversionFailure(column, Type::Integer, error.into()))
}

/// Reads a status, and the reason in the next column.
pub fn standing(row: &Row, column: usize) -> rusqlite::Result<Option<Standing>> {
    let cause = optional(row, column + 1)?;
    Ok(optional(row, column)?.map(|status| Standing { status, cause }))
}
