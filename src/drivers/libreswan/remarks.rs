//! What the lines of pluto's log say of the peer, and of SAs that come and go. No I/O.

use std::net::IpAddr;

use crate::{
    drivers::events::{Remark, starts_with_any},
    model::{Cause, Quote},
};

/// Reads a line about a connection, whose SA has the number `serial`. Peers choose all but its start.
pub fn remark(text: &str, serial: u64) -> Option<Remark> {
    let of_either_end = text.strip_prefix("initiator ").or(text.strip_prefix("responder ")).unwrap_or(text);
    if starts_with_any(of_either_end, &["established Child SA", "rekeyed Child SA", "IPsec SA established"]) {
        return Some(Remark::Installed(serial));
    }
    if starts_with_any(text, &["received Delete SA"]) {
        return Some(Remark::Ending(Cause::PeerClosed));
    }
    // With IKEv2 this is all that pluto logs when the peer deletes a child.
    if starts_with_any(text, &["ESP traffic information", "AH traffic information"]) {
        return Some(Remark::Deleted);
    }
    if starts_with_any(text, &["terminating SAs", "initiating delete of"]) {
        return Some(Remark::Ending(Cause::Unknown));
    }
    if text
        .split_once(' ')
        .is_some_and(|(_, rest)| rest.starts_with("SA expired") && !rest.contains("superseded"))
    {
        return Some(Remark::Ending(Cause::Expired));
    }
    if starts_with_any(text, &["Peer ID ", "authentication failed: computed hash"]) {
        let identity = text.split_once('\'')?.1.rsplit_once('\'')?.0;
        return Some(Remark::Identity(Quote::cut(identity)));
    }
    quote(text).map(Remark::Quote)
}

/// Reads a line about a packet that belongs to no connection.
pub fn of_packet(text: &str, sender: IpAddr) -> Option<Remark> {
    let is_unmatched = ["no connection has been authorized", "no suitable connection found"];
    is_unmatched.iter().any(|words| text.contains(words)).then_some(Remark::Unmatched(sender))
}

fn quote(text: &str) -> Option<Quote> {
    if let Some(offer) = text.strip_prefix("no local proposal matches remote proposals ") {
        let kind = if offer.starts_with("1:IKE:") { Quote::IkeOffer } else { Quote::IpsecOffer };
        return Some(kind(Quote::cut(offer)));
    }
    if let Some(rest) = text.strip_prefix("Oakley Transform [") {
        return Some(Quote::IkeOffer(Quote::cut(rest.split_once("] refused")?.0)));
    }
    // Version 4 has the protocol between the two sides.
    let sides = text.strip_prefix("the peer proposed: ")?;
    let (local, peer) = sides.split_once("===").or_else(|| {
        sides.split_once(" -<").zip(sides.split_once(">-> ")).map(|(local, peer)| (local.0, peer.1))
    })?;
    Some(Quote::Subnets { local: Quote::cut(local), peer: Quote::cut(peer) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plutos_lines_are_quoted() {
        let subnets = || {
            Some(Remark::Quote(Quote::Subnets { local: "10.1.0.0/24".into(), peer: "10.9.0.0/24".into() }))
        };
        let table = [
            ("Peer ID '@b' mismatched on first found connection", Some(Remark::Identity("@b".into()))),
            ("the peer proposed: 10.1.0.0/24 -<all>-> 10.9.0.0/24", subnets()),
            ("the peer proposed: 10.1.0.0/24===10.9.0.0/24", subnets()),
            ("Oakley Transform [3DES] refused", Some(Remark::Quote(Quote::IkeOffer("3DES".into())))),
            ("responder rekeyed Child SA #2 using #1", Some(Remark::Installed(7))),
            ("received Delete SA payload via #1", Some(Remark::Ending(Cause::PeerClosed))),
            ("ESP traffic information: in=0B out=0B", Some(Remark::Deleted)),
            ("IPsec SA expired (LATEST!)", Some(Remark::Ending(Cause::Expired))),
            ("IPsec SA expired (superseded by #9)", None),
            ("initiator established IKE SA; authenticated 'established Child SA'", None),
        ];
        for (text, expected) in table {
            assert_eq!(remark(text, 7), expected, "{text}");
        }
    }
}
