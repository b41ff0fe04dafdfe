//! A connection to a server that is fit for use, with its monitors running.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    codec,
    connection::{Connection, Incoming},
    error::Error,
    replica::{self, Interest, Replica},
    settings::Remote,
    transport::{self, TlsLoader},
};

/// The ids of the two monitors.
const HEALTH: &str = "health";
const ROWS: &str = "rows";

/// Which database to replicate, and how to talk to its servers.
pub struct Target {
    pub database: &'static str,
    pub interests: Vec<Interest>,
    pub tls: TlsLoader,
    pub timeout: Duration,
    pub probe_interval: Option<Duration>,
}

/// How far a member of a cluster has come in the cluster's log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    cluster: String,
    index: u64,
}

impl Position {
    /// A rebuilt cluster has a new id, and counts from the start again.
    pub fn is_behind(&self, other: &Self) -> bool {
        self.cluster == other.cluster && self.index < other.index
    }

    fn from_status(status: &Value) -> Option<Self> {
        Some(Self { cluster: status["cid"][1].as_str()?.to_owned(), index: status["index"].as_u64()? })
    }
}

pub enum Event {
    /// Rows have changed. The value is for [`Replica::apply`].
    Update(Value),
    /// The results of the transaction's operations. The update that it caused came first.
    Transacted(Result<Vec<Value>, Error>),
}

pub struct Session {
    connection: Connection,
    database: &'static str,
    position: Option<Position>,
    /// The id of the last request for the server's status.
    status_request: u64,
}

impl Session {
    pub async fn open(remote: &Remote, target: &Target) -> Result<(Self, Replica), Error> {
        let stream = timeout(target.timeout, transport::open(remote, &target.tls))
            .await
            .map_err(|_| Error::Timeout { what: "the attempt to connect", after: target.timeout })??;
        let connection = Connection::new(stream, target.timeout, target.probe_interval);
        let database = target.database;
        let mut session = Self { connection, database, position: None, status_request: 0 };

        let health = Interest { table: "Database", columns: &["connected"], named: Some(database.into()) };
        session
            .call("monitor_cond", json!(["_Server", HEALTH, replica::monitor_requests(&[health])]))
            .await?;
        let status = &session.call("transact", session.status_query()).await?[0]["rows"][0];
        match status["connected"].as_bool() {
            Some(true) => session.position = Position::from_status(status),
            Some(false) => return Err(Error::CutOff),
            None => return Err(Error::Missing(format!("database {database}"))),
        }

        let schema = serde_json::from_value(session.call("get_schema", json!([database])).await?)
            .map_err(|error| Error::Protocol(format!("a malformed schema: {error}")))?;
        let mut replica = Replica::new(&schema, &target.interests)?;
        let requests = replica::monitor_requests(&target.interests);
        replica.apply(&session.call("monitor_cond", json!([database, ROWS, requests])).await?)?;
        Ok((session, replica))
    }

    /// Returns the position as of the connect or the last transaction. Only a cluster's members have one.
    pub fn position(&self) -> Option<&Position> {
        self.position.as_ref()
    }

    /// The outcome arrives as an event. Callers keep one transaction in flight at most.
    pub fn transact(&mut self, operations: Vec<Value>) {
        self.connection.request("transact", [self.database.into()].into_iter().chain(operations).collect());
    }

    /// Waits for the next event, and loses nothing if it is cancelled. An error ends the session.
    pub async fn next(&mut self) -> Result<Event, Error> {
        loop {
            match self.connection.next().await? {
                Incoming::Notification { method, params } => {
                    if let Some(update) = notified(&method, params)? {
                        return Ok(Event::Update(update));
                    }
                }
                Incoming::Reply { id, outcome } if id == self.status_request => {
                    self.position = Position::from_status(&outcome?[0]["rows"][0]);
                }
                Incoming::Reply { outcome, .. } => {
                    if self.position.is_some() {
                        self.status_request = self.connection.request("transact", self.status_query());
                    }
                    return Ok(Event::Transacted(outcome.and_then(operation_results)));
                }
            }
        }
    }

    /// Waits for one request's reply. It drops updates, so it serves only until the rows are monitored.
    async fn call(&mut self, method: &'static str, params: Value) -> Result<Value, Error> {
        self.connection.request(method, params);
        loop {
            match self.connection.next().await? {
                Incoming::Notification { method, params } => notified(&method, params)?,
                Incoming::Reply { outcome, .. } => return outcome,
            };
        }
    }

    /// `index` is asked for and not monitored, as it moves with every transaction in the cloud.
    fn status_query(&self) -> Value {
        json!(["_Server", {
            "op": "select",
            "table": "Database",
            "where": [["name", "==", self.database]],
            "columns": ["connected", "cid", "index"],
        }])
    }
}

fn notified(method: &str, mut params: Value) -> Result<Option<Value>, Error> {
    match method {
        "update2" if params[0] == ROWS => Ok(Some(params.get_mut(1).map(Value::take).unwrap_or_default())),
        // Only `connected` is monitored there, and a session needs it to stay true.
        "update2" if params[0] == HEALTH => Err(Error::CutOff),
        "monitor_canceled" => Err(Error::Refused("it canceled a monitor".into())),
        _ => Ok(None),
    }
}

/// A failed operation, or a failed commit, is an element of a reply that otherwise looks fine.
fn operation_results(reply: Value) -> Result<Vec<Value>, Error> {
    let Value::Array(results) = reply else {
        return Err(Error::Protocol("the result of a transaction is no array".into()));
    };
    match results.iter().find(|result| !result["error"].is_null()) {
        Some(failure) => Err(Error::Refused(codec::describe(failure))),
        None => Ok(results),
    }
}
