//! Passes on what a line of the daemon's log says of a peer, to the connections that it may concern. No I/O.

use super::memory::Memory;
use crate::{
    drivers::{
        events::{LogLine, Remark},
        selection::Running,
    },
    model::{Cause, ConnectionId, Notice, Quote},
};

const DELETED: &str = "the daemon deleted the SA for no cause of its own, which leaves the peer's request";

/// `connections` are those that may be on the line's IKE SA.
pub fn explain(line: &LogLine, connections: &[(ConnectionId, &Running)], memory: &mut Memory) -> Vec<Notice> {
    let ids = connections.iter().map(|&(id, _)| id);
    match &line.remark {
        None => Vec::new(),
        Some(Remark::Installed(child)) => {
            memory.turnover.installed(*child);
            Vec::new()
        }
        Some(Remark::Ending(cause)) => ending(ids.collect(), (*cause, &line.text), memory),
        Some(Remark::Deleted) => {
            ending(Vec::from_iter(line.connection), (Cause::PeerClosed, DELETED), memory)
        }
        Some(Remark::Quote(quote)) => ids.map(|id| Notice::Quoted(id, Some(quote.clone()))).collect(),
        Some(Remark::Unmatched(_)) => ids.map(|id| Notice::Quoted(id, Some(Quote::OtherVersion))).collect(),
        Some(Remark::Identity(sent)) => identity(sent.trim_start_matches('@'), connections),
    }
}

fn ending(ids: Vec<ConnectionId>, (cause, words): (Cause, &str), memory: &mut Memory) -> Vec<Notice> {
    ids.iter().for_each(|&id| memory.turnover.ending(id));
    // The list that follows shows whether the tunnel has gone, or only an SA that had a successor.
    let pass = ids.first().map(|_| Notice::SasChanged);
    ids.into_iter().map(|id| Notice::Ending(id, cause, words.into())).chain(pass).collect()
}

/// A peer may have several connections with different identities, and be right for one of them.
fn identity(sent: &str, connections: &[(ConnectionId, &Running)]) -> Vec<Notice> {
    let expected =
        |running: &Running| running.tunnel.peer_id().to_string().trim_start_matches('@').to_owned();
    // The daemons print a distinguished name with their own spaces, and compare names without regard to case.
    let plain = |text: &str| text.replace(' ', "").to_lowercase();
    let is_expected = |running: &Running| plain(&expected(running)) == plain(sent);
    let is_known = connections.iter().any(|(_, running)| is_expected(running));
    let concerned = connections.iter().filter(|(_, running)| !is_known || is_expected(running));
    let quote =
        |running| (!is_known).then(|| Quote::Identity { sent: sent.into(), expected: expected(running) });
    concerned.map(|&(id, running)| Notice::Quoted(id, quote(running))).collect()
}
