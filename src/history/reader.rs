//! Answers questions from the history's file.

use std::{
    cmp::Reverse,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use rusqlite::{Connection, Row};
use serde::Serialize;

use super::{
    availability::{Availability, Transition},
    database::{self, optional, parsed, standing, time},
    recorder::TICK,
};
use crate::model::{Cause, ChangeKind, Condition, ConnectionId, Description, Message, Status};

pub struct Reader {
    database: Connection,
    path: PathBuf,
}

/// `schemas/history.json` describes this.
#[derive(Debug, Serialize)]
pub struct Report {
    pub since: Timestamp,
    pub until: Timestamp,
    pub connections: Vec<Summary>,
    /// The oldest is first.
    pub events: Vec<Event>,
    /// There are more events than were asked for. The summaries cover all of them.
    pub truncated: bool,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub description: Description,
    #[serde(flatten)]
    pub sums: Availability,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Event {
    pub time: Timestamp,
    pub connection: ConnectionId,
    pub kind: ChangeKind,
    pub status: Option<Status>,
    pub reason: Option<Cause>,
    pub detail: String,
}

impl Report {
    /// Leaves out the connections that were not on this chassis at any time that it covers.
    pub fn leave_out_the_absent(&mut self) {
        let has_events = |id| self.events.iter().any(|event| event.connection == id);
        let was_here =
            |summary: &Summary| summary.sums.timeline.iter().any(|slice| *slice != Default::default());
        self.connections.retain(|summary| was_here(summary) || has_events(summary.description.id));
    }
}

impl Reader {
    /// Returns `None` if nothing has been recorded.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        let path = database::path(folder);
        let open = || if path.try_exists()? { database::open(&path) } else { Ok(None) };
        let database = open().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(database.map(|database| Self { database, path }))
    }

    /// One transaction sees one state, and takes the file's lock only once.
    fn read<T>(&self, read: impl FnOnce() -> rusqlite::Result<T>) -> Result<T> {
        let in_transaction = self.database.unchecked_transaction().and_then(|_transaction| read());
        in_transaction.with_context(|| format!("cannot read {}", self.path.display()))
    }

    fn rows<T>(
        &self,
        query: &str,
        values: impl rusqlite::Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Vec<T>> {
        self.database.prepare_cached(query)?.query_map(values, read)?.collect()
    }

    /// Lists every connection that the history knows, also those that have left.
    pub fn connections(&self) -> Result<Vec<Description>> {
        let describe = |row: &Row| {
            let (id, service, router) = (parsed(row, 0)?, parsed(row, 1)?, parsed(row, 2)?);
            Ok(Description {
                id,
                service,
                router,
                name: row.get(3)?,
                peer: row.get(4)?,
                project: row.get(5)?,
            })
        };
        let query = "SELECT id, service, router, name, peer, project FROM connections ORDER BY router, id";
        self.read(|| self.rows(query, [], describe))
    }

    pub fn messages(&self, id: ConnectionId) -> Result<Vec<Message>> {
        let query =
            "SELECT time, text FROM messages JOIN connections ON key = connection WHERE id = ? ORDER BY time";
        self.read(|| {
            self.rows(query, [id.to_string()], |row| Ok(Message { time: time(row, 0)?, text: row.get(1)? }))
        })
    }

    /// Lists the latest `limit` events, of which rekeys are the first to be left out.
    pub fn report(
        &self,
        connections: Vec<Description>,
        since: Timestamp,
        limit: usize,
        now: Timestamp,
    ) -> Result<Report> {
        self.read(|| {
            let marks = |row: &Row| Ok((time(row, 0)?, time(row, 1)?));
            let (horizon, last_watched) =
                self.database.query_row("SELECT horizon, last_watched FROM marks", [], marks)?;
            let since = since.max(horizon).min(now);
            // Nobody knows how a connection has stood since the agent stopped.
            let is_unwatched =
                now.duration_since(last_watched).unsigned_abs() > 2 * TICK && self.has_any_status()?;
            let until = if is_unwatched { last_watched.clamp(since, now) } else { now };

            let (mut keys, mut summaries) = (Vec::new(), Vec::new());
            for description in connections {
                let query = "SELECT key, status, reason FROM connections WHERE id = ?";
                let known = self
                    .rows(query, [description.id.to_string()], |row| Ok((row.get(0)?, standing(row, 1)?)))?;
                let [(key, present)] = known[..] else { continue };
                let window = since.as_microsecond()..until.as_microsecond();
                let sums =
                    Availability::over(&window, &self.transitions(key, since)?, Condition::of(present));
                keys.push((key, description.id));
                summaries.push(Summary { description, sums });
            }
            let (mut events, has_more) = self.latest(EVENTS, &keys, since, limit)?;
            let (rekeys, has_more_rekeys) = self.latest(REKEYS, &keys, since, limit - events.len())?;
            events.extend(rekeys);
            events.sort_by_key(|event| event.time);
            Ok(Report {
                since,
                until,
                connections: summaries,
                events,
                truncated: has_more || has_more_rekeys,
            })
        })
    }

    fn has_any_status(&self) -> rusqlite::Result<bool> {
        self.database.prepare("SELECT 1 FROM connections WHERE status IS NOT NULL")?.exists([])
    }

    fn transitions(&self, key: i64, since: Timestamp) -> rusqlite::Result<Vec<Transition>> {
        let query = "SELECT time, was, becomes, kind = 'drop' FROM events
            WHERE connection = ? AND time >= ? AND was IS NOT NULL ORDER BY time";
        let read = |row: &Row| {
            Ok(Transition {
                time: row.get(0)?,
                was: parsed(row, 1)?,
                becomes: parsed(row, 2)?,
                is_drop: row.get(3)?,
            })
        };
        self.rows(query, (key, since.as_microsecond()), read)
    }

    /// Returns the latest events and whether there are more. Once it has enough, it asks only for later ones.
    fn latest(
        &self,
        query: &str,
        keys: &[(i64, ConnectionId)],
        mut since: Timestamp,
        limit: usize,
    ) -> rusqlite::Result<(Vec<Event>, bool)> {
        let mut events = Vec::new();
        let cut = |events: &mut Vec<Event>, length| {
            events.sort_by_key(|event| Reverse(event.time));
            events.truncate(length);
        };
        for &(key, connection) in keys {
            let read = |row: &Row| {
                let (kind, status, reason) = (parsed(row, 1)?, optional(row, 2)?, optional(row, 3)?);
                Ok(Event { time: time(row, 0)?, connection, kind, status, reason, detail: row.get(4)? })
            };
            events.extend(self.rows(query, (key, since.as_microsecond(), limit as i64 + 1), read)?);
            if events.len() > 2 * limit {
                cut(&mut events, limit + 1);
                since = events[limit].time;
            }
        }
        let has_more = events.len() > limit;
        cut(&mut events, limit);
        Ok((events, has_more))
    }
}

const EVENTS: &str = "SELECT time, kind, status, reason, detail FROM events
    WHERE connection = ? AND time >= ? ORDER BY time DESC LIMIT ?";
const REKEYS: &str =
    "SELECT time, 'rekey', NULL, NULL, iif(is_ike, 'a new IKE SA', 'a new child SA') FROM rekeys
    WHERE connection = ? AND time >= ? ORDER BY time DESC LIMIT ?";
