//! Reads the lines of charon's log file. No I/O.

use crate::drivers::{
    charon::log::Context,
    events::{Event, LogLine, Meaning, starts_with_any},
    templates::LogReader,
};

/// A line that starts like this shows that an SA has come or gone.
const CHANGES: [&str; 7] = [
    "CHILD_SA ",
    "closing ",
    "deleting IKE_SA",
    "IKE_SA deleted",
    "received DELETE",
    "DPD check timed out",
    "giving up after",
];

#[derive(Default)]
pub struct Reader(Context);

impl LogReader for Reader {
    fn read(&mut self, line: &str) -> Vec<Event> {
        let Some((name, ike, text)) = split(line) else { return Vec::new() };
        let meaning = self.0.meaning(ike, text);
        if meaning == Meaning::Chatter {
            return Vec::new();
        }
        let remark = self.0.remark(ike, text);
        let line = LogLine {
            ike: Some(ike),
            name: name.into(),
            connection: None,
            text: text.into(),
            meaning,
            remark,
        };
        let mut events = vec![Event::Logged(line)];
        if !name.is_empty() && starts_with_any(text, &CHANGES) {
            events.push(Event::SasChanged);
        }
        events
    }
}

/// A line is `05[IKE] <name|3> text`, or has `<3>` for an SA that has no name yet.
fn split(line: &str) -> Option<(&str, u64, &str)> {
    let (label, text) = line.split_once("] ")?.1.strip_prefix('<')?.split_once("> ")?;
    let (name, id) = label.rsplit_once('|').unwrap_or(("", label));
    Some((name, id.parse().ok()?, text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Reason::AuthenticationFailed;

    #[test]
    fn a_recorded_log_gives_its_failures_and_changes() {
        let log = include_str!("../../../tests/recordings/strongswan-5.9.8/log.txt");
        let events: Vec<_> = log.lines().flat_map(|line| Reader::default().read(line)).collect();
        let failures = events.iter().filter_map(|event| match event {
            Event::Logged(LogLine { name, meaning: Meaning::Failed(reason), .. }) => {
                Some((name.as_str(), *reason))
            }
            _ => None,
        });
        assert_eq!(
            Vec::from_iter(failures),
            [("e77c4e66-c5d7-4c98-af22-1bf0ff6eda10", AuthenticationFailed); 2]
        );
        assert_eq!(events.iter().filter(|event| **event == Event::SasChanged).count(), 3);
    }
}
