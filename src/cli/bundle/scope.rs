//! What a bundle for one connection must not show of others. No I/O.

use std::collections::BTreeSet;

use crate::{model::Description, observe::Overview};

const MASK: &str = "<another project's>";

/// The words of other projects' connections on the same router, whose rules and SAs are mixed with the target's.
#[derive(Default)]
pub struct Foreign(BTreeSet<String>);

impl Foreign {
    pub fn to(target: &Description, overview: &Overview) -> Self {
        let (mut own, mut foreign) = (BTreeSet::new(), BTreeSet::new());
        for (_, connection) in overview.connections().filter(|(router, _)| router.id == target.router) {
            let words = if connection.project == target.project { &mut own } else { &mut foreign };
            words.extend([
                connection.id.to_string(),
                connection.service.to_string(),
                connection.project.clone(),
            ]);
            words.extend(connection.peer.clone());
            let Some(details) = overview.details_of(connection.id) else { continue };
            words.extend(
                [details.real_peer(), details.peer_address].iter().flatten().map(ToString::to_string),
            );
            let negotiated =
                details.sas.iter().flat_map(|sa| sa.peer_subnets.iter().chain(&sa.local_subnets));
            let subnets: Vec<_> = details
                .peer_subnets
                .iter()
                .chain(&details.local_subnets)
                .chain(negotiated)
                .copied()
                .collect();
            // nft merges neighbouring subnets, and prints a single host without its length.
            words.extend(
                subnets
                    .iter()
                    .chain(&ipnet::IpNet::aggregate(&subnets))
                    .map(|subnet| subnet.addr().to_string()),
            );
        }
        Self(foreign.difference(&own).filter(|word| !word.is_empty()).cloned().collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn mask(&self, text: &str) -> String {
        let is_separator = |character: char| !character.is_ascii_alphanumeric() && !".:-".contains(character);
        let mask = |piece: &str| {
            let word = piece.trim_end_matches(is_separator);
            // An address may be followed by a port, a full stop, or the other end of a range.
            let mut known = self.0.iter().filter(|known| word.contains(known.as_str()));
            let is_whole = |known: &String| {
                word.match_indices(known.as_str()).any(|(at, _)| {
                    let (before, after) = (&word[..at], &word[at + known.len()..]);
                    !before.ends_with(|c: char| c.is_ascii_alphanumeric())
                        && !after.starts_with(|c: char| c.is_ascii_alphanumeric())
                })
            };
            if known.any(is_whole) { format!("{MASK}{}", &piece[word.len()..]) } else { piece.into() }
        };
        text.split_inclusive(is_separator).map(mask).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{examples::connection_id, snapshot::ConnectionState},
        observe::tests::{snapshot, state},
    };

    #[test]
    fn another_projects_words_are_masked_whole() {
        let overview = Overview::from(snapshot(vec![
            state(1, None),
            state(20, None),
            ConnectionState { project: "p2".into(), ..state(2, None) },
        ]));
        let foreign = Foreign::to(&overview.descriptions()[0], &overview);
        let text = format!(
            "198.18.0.1 198.18.0.20 198.18.0.2[500] 198.18.0.1-198.18.0.2 \"in_{}\" p2.",
            connection_id(2)
        );
        assert_eq!(foreign.mask(&text).replace(MASK, "X"), "198.18.0.1 198.18.0.20 X[500] X \"in_X\" X");
    }
}
