//! What the lines of charon's log say of the peer, and of SAs that come and go. No I/O.

use crate::{
    drivers::events::{Remark, starts_with_any},
    model::{Cause, Quote},
};

/// Only the start of a line tells its kind, because peers choose what follows.
pub fn remark(line: &str) -> Option<Remark> {
    if starts_with_any(
        line,
        &[
            "received DELETE for IKE_SA",
            "received DELETE for ESP",
            "received DELETE for AH",
            "destroying duplicate",
        ],
    ) {
        return Some(Remark::Ending(Cause::PeerClosed));
    }
    if starts_with_any(line, &["closing expired CHILD_SA"]) {
        return Some(Remark::Ending(Cause::Expired));
    }
    let identity = || identity(line).map(|text| Remark::Identity(Quote::cut(text)));
    installed(line).or_else(|| unmatched(line)).or_else(identity).or_else(|| quote(line).map(Remark::Quote))
}

fn installed(line: &str) -> Option<Remark> {
    let child = line.strip_prefix("inbound ").unwrap_or(line).strip_prefix("CHILD_SA ")?;
    let (name, _) = child.split_once("} established")?;
    name.rsplit_once('{')?.1.parse().ok().map(Remark::Installed)
}

fn unmatched(line: &str) -> Option<Remark> {
    let (_, far) = line.strip_prefix("no IKE config found for ")?.split_once("...")?;
    far.split(',').next()?.parse().ok().map(Remark::Unmatched)
}

fn identity(line: &str) -> Option<&str> {
    if line.starts_with("looking for peer configs")
        || line.starts_with("looking for pre-shared key peer configs")
    {
        return line.split_once("...")?.1.split_once('[')?.1.strip_suffix(']');
    }
    if line.starts_with("no shared key found for '") || line.starts_with("tried ") {
        return Some(line.split_once("' - '")?.1.rsplit_once('\'')?.0);
    }
    match line.strip_prefix("IDir '") {
        Some(rest) => Some(rest.split_once("' does not match")?.0),
        None => line.strip_prefix("authentication of '")?.strip_suffix("' with pre-shared key successful"),
    }
}

fn quote(line: &str) -> Option<Quote> {
    if let Some(offer) = line.strip_prefix("received proposals: ") {
        let kind = if offer.starts_with("IKE:") { Quote::IkeOffer } else { Quote::IpsecOffer };
        return Some(kind(Quote::cut(offer)));
    }
    // IKEv2 names the responder's side first, and IKEv1 the initiator's.
    let (local, peer) = match line.strip_prefix("traffic selectors ") {
        Some(rest) => rest.rsplit_once(' ')?.0.split_once("===")?,
        None => {
            let (peer, local) =
                line.strip_prefix("no matching CHILD_SA config found for ")?.split_once("===")?;
            (local, peer)
        }
    };
    Some(Quote::Subnets { local: Quote::cut(local), peer: Quote::cut(peer) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn charons_lines_are_quoted() {
        let identity = || Some(Remark::Identity("a [b]".into()));
        let subnets = || {
            Some(Remark::Quote(Quote::Subnets { local: "10.1.0.0/24".into(), peer: "10.9.0.0/24".into() }))
        };
        let table = [
            ("looking for peer configs matching 198.18.1.1[%any]...198.18.0.1[a [b]]", identity()),
            ("looking for pre-shared key peer configs matching 198.18.1.1...198.18.0.1[a [b]]", identity()),
            ("tried 1 shared key for '198.18.1.1' - 'a [b]', but MAC mismatched", identity()),
            ("no shared key found for '198.18.1.1' - 'a [b]'", identity()),
            ("IDir 'a [b]' does not match to 'c'", identity()),
            ("authentication of 'a [b]' with pre-shared key successful", identity()),
            ("authentication of '198.18.1.1' (myself) with pre-shared key", None),
            ("traffic selectors 10.1.0.0/24 === 10.9.0.0/24 unacceptable", subnets()),
            ("no matching CHILD_SA config found for 10.9.0.0/24 === 10.1.0.0/24", subnets()),
            ("received proposals: ESP:NULL", Some(Remark::Quote(Quote::IpsecOffer("ESP:NULL".into())))),
            (
                "no IKE config found for 198.18.1.1...::1, sending NO_PROPOSAL_CHOSEN",
                "::1".parse().ok().map(Remark::Unmatched),
            ),
            ("inbound CHILD_SA x{12} established with SPIs", Some(Remark::Installed(12))),
            ("received DELETE for IKE_SA x[1]", Some(Remark::Ending(Cause::PeerClosed))),
            ("received DELETE for unknown ESP CHILD_SA with SPI c1", None),
            ("selected peer config 'received DELETE for IKE_SA'", None),
        ];
        for (line, expected) in table {
            assert_eq!(remark(line), expected, "{line}");
        }
    }

    #[test]
    fn a_long_offer_is_cut() {
        let offer = remark(&format!("received proposals: IKE:{}", "é".repeat(999)));
        assert_eq!(offer, Some(Remark::Quote(Quote::IkeOffer(format!("IKE:{}...", "é".repeat(296))))));
    }
}
