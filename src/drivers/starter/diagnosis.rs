//! Ties the lines of charon's log file to connections. No I/O.

use crate::{
    drivers::{
        files::{LogReader, Tunnels, relatives},
        strongswan::{
            diagnosis::{Meaning, meaning},
            progress::{self, Followed},
        },
    },
    model::{DaemonEvent, Reason, owner},
};

const CHANGES: [&str; 6] =
    ["CHILD_SA ", "closing ", "deleting IKE_SA", "IKE_SA deleted", "received DELETE", "DPD check timed out"];

#[derive(Default)]
pub struct Reader {
    sas: Followed,
}

impl LogReader for Reader {
    fn read(&mut self, line: &str, tunnels: &Tunnels) -> Vec<DaemonEvent> {
        let Some((name, id, text)) = split(line) else { return Vec::new() };
        let meaning = meaning(text);
        if meaning == Meaning::Chatter {
            return Vec::new();
        }
        let sa = self.sas.sa(id);
        let failure = sa.note(&meaning);
        let concerned: Vec<_> = match owner(name) {
            Some(id) => relatives(tunnels, id).collect(),
            None => tunnels
                .iter()
                .filter(|(_, tunnel)| Some(tunnel.peer) == sa.initiator)
                .map(|(&id, _)| id)
                .collect(),
        };
        let mut events: Vec<_> =
            concerned.into_iter().flat_map(|id| progress::events(id, text, failure)).collect();
        let has_changed = failure.is_some_and(|failure| failure.reason == Reason::DeadPeer)
            || CHANGES.iter().any(|start| text.starts_with(start));
        events.extend((has_changed && !name.is_empty()).then_some(DaemonEvent::Changed));
        events
    }
}

/// `05[IKE] <name|3> text`, or with `<3>` for an SA that has no name yet.
fn split(line: &str) -> Option<(&str, u64, &str)> {
    let (label, text) = line.split_once("] ")?.1.strip_prefix('<')?.split_once("> ")?;
    let (name, id) = label.rsplit_once('|').unwrap_or(("", label));
    Some((name, id.parse().ok()?, text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        ConnectionId,
        examples::{settings, tunnel},
    };

    #[test]
    fn a_failure_reaches_its_own_connection_only() {
        let ids = ["ac8faa4d-b27b-44dd-bd67-dc840a5579a2", "e77c4e66-c5d7-4c98-af22-1bf0ff6eda10"];
        let ids: [ConnectionId; 2] = ids.map(|id| id.parse().unwrap());
        let (mut reader, tunnels) =
            (Reader::default(), [(ids[0], tunnel(settings(1))), (ids[1], tunnel(settings(2)))].into());
        let log = include_str!("../../../tests/recordings/strongswan-5.9.8/log.txt");
        let events: Vec<_> = log.lines().flat_map(|line| reader.read(line, &tunnels)).collect();
        let failures: Vec<_> =
            events.iter().filter(|event| matches!(event, DaemonEvent::Failed(..))).collect();
        assert_eq!(failures, [&DaemonEvent::Failed(ids[1], Reason::AuthenticationFailed); 2]);
        assert_eq!(events.iter().filter(|event| **event == DaemonEvent::Changed).count(), 3);
    }
}
