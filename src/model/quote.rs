//! What a peer said in a negotiation that failed. A peer may have chosen any of this text.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Reason;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Quote {
    Identity {
        sent: String,
        expected: String,
    },
    Subnets {
        local: String,
        peer: String,
    },
    IkeOffer(String),
    IpsecOffer(String),
    /// The daemon has no settings for the peer's first message, although it has some for its address.
    OtherVersion,
    /// The peer answered on port 500, and fell silent when NAT moved the exchange to port 4500.
    SilentOnNatPort,
}

impl Quote {
    /// A peer may offer hundreds of proposals.
    const MAX_CHARACTERS: usize = 300;

    pub fn cut(text: &str) -> String {
        let (text, limit) = (text.trim(), Self::MAX_CHARACTERS);
        text.char_indices().nth(limit).map_or(text.into(), |(end, _)| format!("{}...", &text[..end]))
    }

    /// The failure that this leads to.
    pub fn reason(&self) -> Reason {
        match self {
            Self::Identity { .. } => Reason::AuthenticationFailed,
            Self::Subnets { .. } => Reason::SelectorsRefused,
            Self::IkeOffer(_) | Self::OtherVersion => Reason::NoIkeProposal,
            Self::IpsecOffer(_) => Reason::NoEspProposal,
            Self::SilentOnNatPort => Reason::NoResponse,
        }
    }
}

impl fmt::Display for Quote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Identity { sent, expected } => {
                write!(f, "the peer identified as {sent}; peer_id is {expected}")
            }
            Self::Subnets { local, peer } => {
                write!(f, "the peer asked for {peer} on its side and {local} on ours")
            }
            Self::IkeOffer(offer) | Self::IpsecOffer(offer) => write!(f, "the peer offered {offer}"),
            Self::OtherVersion => f.write_str("the peer began with another IKE version or mode"),
            Self::SilentOnNatPort => f.write_str("the peer answered on UDP 500, and not on UDP 4500"),
        }
    }
}
