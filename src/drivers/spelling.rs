//! The two ways to read a connection's identities. No I/O.
//!
//! The server puts `@` before both identities unless both are addresses. The Python agent gave the daemon that very
//! text, so `ops@example.org` went as a name and `#0a0b` as a key id. This agent reads them as the tenant typed
//! them. A peer may have been set up for either.

use crate::model::{Identity, Labels, Tunnel};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    Typed,
    AsSent,
}

/// The server's text for each identity that a daemon reads otherwise than the agent does.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sent {
    pub local: Option<String>,
    pub peer: Option<String>,
}

/// One identity, ready for a back end to write.
#[derive(Clone, Debug, PartialEq)]
pub enum Spelled<'a> {
    Typed(Identity),
    /// The daemon is to find the type. The text starts with `@`, and has no quote, backslash or control character.
    AsSent(&'a str),
}

impl Sent {
    pub fn of(tunnel: &Tunnel, labels: &Labels) -> Self {
        let differing = |field: &str, typed: &Option<Identity>| {
            // Settings that are no longer valid are still in use, beside the labels of the invalid ones.
            let text =
                labels.extra.get(field).filter(|text| Identity::from_server(text).as_ref() == Ok(typed))?;
            let name = text.strip_prefix('@')?;
            let is_read_alike = match typed.as_ref()? {
                Identity::Name(_) => {
                    !name.starts_with(['@', '#', '~', '[']) && !name.contains(['=', '&', '<', '>'])
                }
                Identity::DistinguishedName(_) => true,
                Identity::Address(_) | Identity::Email(_) => false,
            };
            // The Python agent's templates escaped their values as HTML.
            (!is_read_alike).then(|| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
        };
        let settings = &tunnel.settings;
        Self {
            local: differing("local_id", &settings.local_id),
            peer: differing("peer_id", &settings.peer_id),
        }
    }

    /// Returns our identity and the peer's.
    pub fn spell(&self, tunnel: &Tunnel, spelling: Spelling) -> [Spelled<'_>; 2] {
        [(&self.local, tunnel.local_id()), (&self.peer, tunnel.peer_id())].map(|(sent, typed)| match sent {
            Some(text) if spelling == Spelling::AsSent => Spelled::AsSent(text),
            _ => Spelled::Typed(typed),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Settings, examples::*};

    fn sent(text: &str, in_use: &str) -> Option<String> {
        let tunnel = tunnel(Settings { peer_id: Identity::from_server(in_use).unwrap(), ..settings(1) });
        let labels =
            Labels { extra: Arc::new([("peer_id".into(), text.into())].into()), ..Labels::default() };
        Sent::of(&tunnel, &labels).peer
    }

    #[test]
    fn only_text_that_a_daemon_reads_otherwise_has_a_second_spelling() {
        for text in ["198.18.0.1", "2001:db8::1", "@branch.example.org", "@keyid:office", "@C=DE, O=Shop", ""]
        {
            assert_eq!(sent(text, text), None, "{text}");
        }
        let differing = [
            "@198.18.0.1",
            "@2001:db8::1",
            "@ops@example.org",
            "@@office",
            "@#0a0b",
            "@~3000",
            "@[office]",
            "@T=Chief",
        ];
        for text in differing {
            assert_eq!(sent(text, text).as_deref(), Some(text));
        }
        assert_eq!(sent("@R&D <1>", "@R&D <1>").as_deref(), Some("@R&amp;D &lt;1&gt;"));
    }

    #[test]
    fn text_that_was_refused_never_reaches_a_daemon() {
        assert_eq!(sent("@#a\"\n leftupdown=id", "@#a"), None);
    }
}
