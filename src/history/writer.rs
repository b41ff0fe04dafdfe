//! Turns the core's entries into rows.

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Params, Result, Row, params};

use super::database::{parsed, standing, time};
use crate::model::{
    Cause, Change, ChangeKind, Condition, ConnectionId, Description, Message, RouterId, Standing, Status,
};

/// One connection that keeps failing must not crowd out the messages of the others.
const MAX_MESSAGES: u32 = 2000;
const FOUND_DOWN: &str = "the tunnel was down when the agent started again; this is when it was last seen up";

/// The caller holds a transaction.
pub struct Writer<'a> {
    pub database: &'a Connection,
    /// When an earlier agent was last known to watch.
    pub last_watched: Timestamp,
}

/// A connection's row.
struct Known {
    key: i64,
    standing: Option<Standing>,
    since: Timestamp,
    changed: Timestamp,
}

impl Writer<'_> {
    fn execute(&self, statement: &str, values: impl Params) -> Result<usize> {
        self.database.prepare_cached(statement)?.execute(values)
    }

    fn known(&self, id: ConnectionId) -> Result<Option<Known>> {
        let mut query = self
            .database
            .prepare_cached("SELECT key, status, reason, since, changed FROM connections WHERE id = ?")?;
        let read = |row: &Row| {
            Ok(Known {
                standing: standing(row, 1)?,
                since: time(row, 3)?,
                changed: time(row, 4)?,
                key: row.get(0)?,
            })
        };
        query.query_row([id.to_string()], read).optional()
    }

    /// The router's other connections have gone, for the reason that `departure` gives.
    pub fn list(
        &self,
        router: RouterId,
        present: &[Description],
        departure: (ChangeKind, &str),
        now: Timestamp,
    ) -> Result<()> {
        for Description { id, name, peer, project, service, router } in present {
            self.execute(
                "INSERT INTO connections VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, 1, NULL, NULL, 0, 0) ON CONFLICT (id)
                 DO UPDATE SET name = ?2, peer = coalesce(?3, peer), project = ?4, service = ?5, router = ?6, is_here = 1",
                params![id.to_string(), name, peer, project, service.to_string(), router.to_string()],
            )?;
        }
        let mut query =
            self.database.prepare_cached("SELECT id FROM connections WHERE router = ? AND is_here")?;
        let here = query
            .query_map([router.to_string()], |row| parsed(row, 0))?
            .collect::<Result<Vec<ConnectionId>>>()?;
        for id in here.into_iter().filter(|&id| present.iter().all(|each| each.id != id)) {
            let Some(mut known) = self.known(id)? else { continue };
            self.stand(&mut known, None, departure, now)?;
            self.execute("UPDATE connections SET is_here = 0 WHERE key = ?", [known.key])?;
        }
        Ok(())
    }

    /// For a connection that is found as an earlier agent left it, this returns since when it has been so.
    pub fn change(&self, id: ConnectionId, at: Timestamp, change: &Change) -> Result<Option<Timestamp>> {
        let Some(mut known) = self.known(id)? else { return Ok(None) };
        let dropped = |cause| Some(Standing { status: Status::Down, cause: Some(cause) });
        match change {
            Change::Found { standing, detail, was_up } => {
                if Condition::of(known.standing) == Condition::Up && !was_up {
                    self.stand(
                        &mut known,
                        dropped(Cause::Unknown),
                        (ChangeKind::Drop, FOUND_DOWN),
                        self.last_watched,
                    )?;
                }
                let earlier =
                    known.standing.filter(|before| before.status == standing.status).map(|_| known.since);
                self.change(id, at, &Change::State(*standing, detail.clone()))?;
                return Ok(earlier);
            }
            Change::State(standing, _) if known.standing == Some(*standing) => {}
            Change::State(standing, detail) => {
                self.stand(&mut known, Some(*standing), (ChangeKind::State, detail), at)?
            }
            Change::Drop(cause, detail) => {
                self.stand(&mut known, dropped(*cause), (ChangeKind::Drop, detail), at)?
            }
            Change::Act(kind, detail) => {
                self.add_event(&known, at, (*kind, detail), None)?;
            }
            Change::Rekey { is_ike } => {
                self.execute(
                    "INSERT OR IGNORE INTO rekeys VALUES (?, ?, ?)",
                    (known.key, at.as_microsecond(), is_ike),
                )?;
            }
        }
        Ok(None)
    }

    /// Changes of status stay in their order, even if the clock is set back.
    fn stand(
        &self,
        known: &mut Known,
        new: Option<Standing>,
        words: (ChangeKind, &str),
        at: Timestamp,
    ) -> Result<()> {
        known.changed = self.add_event(known, at.max(known.changed), words, Some(new))?;
        let status = |standing: Option<Standing>| standing.map(|standing| standing.status.as_str());
        if status(new) != status(known.standing) {
            known.since = known.changed;
        }
        known.standing = new;
        let reason = new.and_then(|standing| standing.cause).map(Cause::as_str);
        let values =
            (status(new), reason, known.since.as_microsecond(), known.changed.as_microsecond(), known.key);
        self.execute(
            "UPDATE connections SET status = ?, reason = ?, since = ?, changed = ? WHERE key = ?",
            values,
        )
        .map(drop)
    }

    /// Returns the event's time, which is the first that the connection has free.
    fn add_event(
        &self,
        known: &Known,
        mut at: Timestamp,
        (kind, detail): (ChangeKind, &str),
        new_standing: Option<Option<Standing>>,
    ) -> Result<Timestamp> {
        let was = new_standing.map(|_| Condition::of(known.standing).as_str());
        let becomes = new_standing.map(|new| Condition::of(new).as_str());
        let status = new_standing.flatten().map(|standing| standing.status.as_str());
        let reason = new_standing.flatten().and_then(|standing| standing.cause).map(Cause::as_str);
        loop {
            let values =
                (known.key, at.as_microsecond(), was, becomes, kind.as_str(), status, reason, detail);
            if self.execute(
                "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
                values,
            )? > 0
            {
                return Ok(at);
            }
            at += jiff::SignedDuration::from_micros(1);
        }
    }

    pub fn keep_messages(&self, id: ConnectionId, messages: &[Message]) -> Result<()> {
        let Some(Known { key, .. }) = self.known(id)? else { return Ok(()) };
        for Message { time, text } in messages {
            self.execute(
                "INSERT OR IGNORE INTO messages VALUES (?, ?, ?)",
                (key, time.as_microsecond(), text),
            )?;
        }
        self.execute(
            "DELETE FROM messages WHERE connection = ?1
             AND time <= (SELECT time FROM messages WHERE connection = ?1 ORDER BY time DESC LIMIT 1 OFFSET ?2)",
            (key, MAX_MESSAGES),
        )
        .map(drop)
    }
}
