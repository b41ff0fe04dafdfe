//! Each connection's recent IKE messages, in a bounded buffer.

use std::collections::{BTreeSet, HashMap, VecDeque};

use jiff::Timestamp;

use crate::{logging::escape, model::ConnectionId};

const MAX_LINES: usize = 50;
const MAX_CHARACTERS: usize = 240;

#[derive(Default)]
pub struct Logs(HashMap<ConnectionId, VecDeque<(Timestamp, Box<str>)>>);

impl Logs {
    pub fn add(&mut self, connection: ConnectionId, line: &str) {
        let lines = self.0.entry(connection).or_default();
        if lines.len() == MAX_LINES {
            lines.pop_front();
        }
        lines.push_back((Timestamp::now(), line.chars().take(MAX_CHARACTERS).collect()));
    }

    pub fn retain(&mut self, connections: &BTreeSet<ConnectionId>) {
        self.0.retain(|id, _| connections.contains(id));
    }

    /// Peers choose part of each line, so it is escaped.
    pub fn show(&self, connection: ConnectionId) -> String {
        match self.0.get(&connection) {
            Some(lines) => lines.iter().map(|(time, line)| format!("{time:.3} {}\n", escape(line))).collect(),
            None => "No IKE messages since the agent started.\n".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::connection_id;

    #[test]
    fn only_the_newest_lines_stay_and_each_is_one_line() {
        let mut logs = Logs::default();
        (0..200).for_each(|n| logs.add(connection_id(1), &format!("line {n}\n\x1b[2J{}", "x".repeat(999))));
        let shown = logs.show(connection_id(1));
        assert_eq!(shown.lines().count(), MAX_LINES);
        assert!(shown.lines().next().unwrap().contains("line 150") && !shown.contains('\x1b'));
        assert!(shown.lines().all(|line| line.len() < MAX_CHARACTERS + 40));
    }
}
