//! What `diagnose` finds, and how it prints that.

use serde::Serialize;

use crate::{
    model::{ConnectionId, Status, snapshot::ConnectionState},
    observe::table::{Style, Table},
};

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    connection: ConnectionId,
    name: String,
    status: Status,
    steps: Vec<Step>,
    /// There is none if every step is well.
    pub(super) likeliest: Option<Suspect>,
}

#[derive(Debug, Serialize)]
pub struct Step {
    step: &'static str,
    result: Outcome,
    finding: String,
    #[serde(skip)]
    suspect: Option<Suspect>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    Ok,
    /// This may be harmless, and is the cause only if no step finds a fault.
    Doubt,
    Fault,
    NotChecked,
}

#[derive(Clone, Debug, Serialize)]
pub struct Suspect {
    /// A word for programs. The troubleshooting guide lists them.
    pub cause: &'static str,
    pub finding: String,
    pub who: Mender,
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mender {
    Operator,
    Tenant,
    Peer,
    /// The two ends disagree, and either can give way.
    TenantOrPeer,
}

impl Suspect {
    pub fn new(
        cause: &'static str,
        finding: impl Into<String>,
        who: Mender,
        remedy: impl Into<String>,
    ) -> Self {
        Self { cause, finding: finding.into(), who, remedy: remedy.into() }
    }
}

impl Step {
    pub fn ok(step: &'static str, finding: impl Into<String>) -> Self {
        Self { step, result: Outcome::Ok, finding: finding.into(), suspect: None }
    }

    pub fn not_checked(step: &'static str, why: impl Into<String>) -> Self {
        Self { result: Outcome::NotChecked, ..Self::ok(step, why) }
    }

    pub fn fault(step: &'static str, suspect: Suspect) -> Self {
        Self { step, result: Outcome::Fault, finding: suspect.finding.clone(), suspect: Some(suspect) }
    }

    pub fn doubt(step: &'static str, suspect: Suspect) -> Self {
        Self { result: Outcome::Doubt, ..Self::fault(step, suspect) }
    }
}

impl Diagnosis {
    pub(super) fn new(connection: &ConnectionState, steps: Vec<Step>) -> Self {
        let first =
            |result| steps.iter().find(|step| step.result == result).and_then(|step| step.suspect.clone());
        let likeliest = first(Outcome::Fault).or_else(|| first(Outcome::Doubt));
        Self {
            connection: connection.id,
            name: connection.name.clone(),
            status: connection.status,
            steps,
            likeliest,
        }
    }

    pub fn show(&self, coloured: bool) -> String {
        let mut table = Table::default();
        let name = if self.name.is_empty() { String::new() } else { format!(" ({})", self.name) };
        table.note(&format!("Connection {}{name} is {}.", self.connection, self.status));
        table.note("");
        table.header(&["STEP", "RESULT", "FINDING"]);
        for Step { step, result, finding, .. } in &self.steps {
            let result = match result {
                Outcome::Ok => ("ok", Style::Green),
                Outcome::Doubt => ("doubt", Style::Yellow),
                Outcome::Fault => ("FAULT", Style::Red),
                Outcome::NotChecked => ("-", Style::Plain),
            };
            table.row([(*step, Style::Plain), result, (finding, Style::Plain)]);
        }
        table.note("");
        let Some(Suspect { cause, finding, who, remedy }) = &self.likeliest else {
            table.note("Likeliest cause: none. No step has found a fault.");
            return table.render(coloured);
        };
        let who = match who {
            Mender::Operator => "the cloud's operator",
            Mender::Tenant => "the tenant",
            Mender::Peer => "the peer's administrator",
            Mender::TenantOrPeer => "the tenant or the peer's administrator",
        };
        table.note(&format!("Likeliest cause: {cause}: {finding}"));
        table.note(&format!("Who can mend it: {who}. {remedy}"));
        table.render(coloured)
    }
}
