//! Each connection's recent IKE messages, and which of them the history is to keep.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    mem,
    time::Duration,
};

use jiff::Timestamp;
use tokio::sync::mpsc::{self, Receiver, Sender};

use crate::{
    logging::escape,
    model::{ConnectionId, Message},
};

const MAX_LINES: usize = 50;
const MAX_CHARACTERS: usize = 240;
/// The history keeps all recent lines before a failure, and this many after it.
const LINES_AFTER_FAILURE: usize = 30;
/// A follower that falls this far behind is cut off.
const MAX_UNREAD: usize = 4096;

#[derive(Default)]
pub struct Logs(HashMap<ConnectionId, Recent>);

#[derive(Default)]
struct Recent {
    lines: VecDeque<Message>,
    /// The history lacks this many of the last lines.
    unkept: usize,
    /// The history is to get this many of the next lines.
    to_keep: usize,
    followers: Vec<Sender<Message>>,
}

impl Logs {
    pub fn add(&mut self, connection: ConnectionId, line: &str) {
        self.add_and_select(connection, line);
    }

    /// Returns the message if it closely follows a failure.
    pub(crate) fn add_and_select(&mut self, connection: ConnectionId, line: &str) -> Option<Message> {
        let recent = self.0.entry(connection).or_default();
        if recent.lines.len() == MAX_LINES {
            recent.lines.pop_front();
        }
        let earliest = recent.lines.back().map(|last| last.time + Duration::from_micros(1));
        let time = earliest.map_or_else(Timestamp::now, |earliest| earliest.max(Timestamp::now()));
        let message = Message { time, text: line.chars().take(MAX_CHARACTERS).collect() };
        recent.followers.retain(|follower| follower.try_send(message.clone()).is_ok());
        let selected = (recent.to_keep > 0).then(|| message.clone());
        recent.to_keep = recent.to_keep.saturating_sub(1);
        recent.unkept += usize::from(selected.is_none());
        recent.lines.push_back(message);
        selected
    }

    /// Returns the messages that have led up to a failure, less those that an earlier one has had kept.
    pub(crate) fn select_around_failure(&mut self, connection: ConnectionId) -> Vec<Message> {
        let recent = self.0.entry(connection).or_default();
        recent.to_keep = LINES_AFTER_FAILURE;
        let kept = recent.lines.len().saturating_sub(mem::take(&mut recent.unkept));
        recent.lines.iter().skip(kept).cloned().collect()
    }

    pub(crate) fn recent(&self, connection: ConnectionId) -> Vec<Message> {
        self.0.get(&connection).map(|recent| recent.lines.clone().into()).unwrap_or_default()
    }

    /// Returns the recent messages and then each new one, until the connection leaves.
    pub(crate) fn follow(&mut self, connection: ConnectionId) -> Receiver<Message> {
        let (recent, (follower, messages)) =
            (self.0.entry(connection).or_default(), mpsc::channel(MAX_UNREAD));
        if recent.lines.iter().all(|line| follower.try_send(line.clone()).is_ok()) {
            recent.followers.push(follower);
        }
        messages
    }

    pub fn retain(&mut self, connections: &BTreeSet<ConnectionId>) {
        self.0.retain(|id, _| connections.contains(id));
    }

    pub fn show(&self, connection: ConnectionId) -> String {
        show_messages(&self.recent(connection))
    }
}

/// Peers choose part of each line, so it is escaped.
pub(crate) fn show_messages(messages: &[Message]) -> String {
    if messages.is_empty() {
        return "No IKE messages since the agent started.\n".into();
    }
    messages.iter().map(|Message { time, text }| format!("{time:.3} {}\n", escape(text))).collect()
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

    #[test]
    fn each_line_around_a_failure_is_selected_once() {
        let (mut logs, id, mut kept) = (Logs::default(), connection_id(1), Vec::new());
        for n in 0..300 {
            kept.extend(logs.add_and_select(id, &n.to_string()));
            if [99, 109, 149].contains(&n) {
                kept.extend(logs.select_around_failure(id));
            }
        }
        assert!(kept.iter().map(|message| message.text.parse::<u32>().unwrap()).eq(50..180));
    }
}
