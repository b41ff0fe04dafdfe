//! Why a tunnel has dropped, or is not up.

use std::{fmt, str::FromStr};

use super::{Invalid, Reason, serde_as_text};

/// This adds to `Reason`, which is released and can gain no word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Reason(Reason),
    PeerClosed,
    /// The SA reached the end of its lifetime without a successor.
    Expired,
    Reset,
    Edited,
    Unknown,
}

impl Cause {
    pub const DISABLED: Self = Self::Reason(Reason::Disabled);
    pub const DEAD_PEER: Self = Self::Reason(Reason::DeadPeer);
    pub const LOCAL_FAILURE: Self = Self::Reason(Reason::LocalFailure);
    pub const BEYOND_REASONS: [Self; 5] =
        [Self::PeerClosed, Self::Expired, Self::Reset, Self::Edited, Self::Unknown];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reason(reason) => reason.as_str(),
            Self::PeerClosed => "peer-closed",
            Self::Expired => "expired",
            Self::Reset => "reset",
            Self::Edited => "edited",
            Self::Unknown => "unknown",
        }
    }

    /// What the operator should check.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Reason(reason) => reason.advice(),
            Self::PeerClosed => {
                "The peer ended the tunnel. Its log says why: look for an idle timer, or a restart."
            }
            Self::Expired => {
                "No rekey succeeded in time. Compare the lifetimes and the PFS group with the peer's."
            }
            Self::Reset => "An operator ran `reset`.",
            Self::Edited => "The connection was changed in Neutron.",
            Self::Unknown => "Read the connection's logs around that time.",
        }
    }

    /// Whether someone in the cloud asked for it.
    pub fn is_deliberate(self) -> bool {
        matches!(self, Self::Reset | Self::Edited | Self::DISABLED)
    }

    /// Whether something has gone wrong.
    pub fn is_failure(self) -> bool {
        !self.is_deliberate() && !matches!(self, Self::Reason(Reason::Connecting | Reason::WaitingForPeer))
    }
}

impl From<Reason> for Cause {
    fn from(reason: Reason) -> Self {
        Self::Reason(reason)
    }
}

impl FromStr for Cause {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let beyond = Self::BEYOND_REASONS.into_iter().find(|cause| cause.as_str() == text);
        beyond.map_or_else(|| text.parse().map(Self::Reason), Ok)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

serde_as_text!(Cause);
