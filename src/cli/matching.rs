//! Which connections an operator's word stands for. No I/O.

use std::net::IpAddr;

use anyhow::{Result, bail};

use crate::{
    model::{Description, RouterId},
    observe::table::{Style, Table},
};

/// An error lists at most this many candidates.
const MAX_LISTED: usize = 20;

/// A whole id wins over all else, so that no tenant can take a word over by naming a connection so. `real_peer` gives
/// the address that a connection's SAs have.
pub fn matching(
    all: Vec<Description>,
    word: &str,
    real_peer: impl Fn(&Description) -> Option<IpAddr>,
) -> Vec<Description> {
    let address = word.parse::<IpAddr>().ok();
    let ids = |each: &Description| {
        [each.id.to_string(), each.router.to_string(), each.service.to_string(), each.project.clone()]
    };
    let is_peer = |each: &Description| {
        let configured = each.peer.as_deref().unwrap_or_default();
        configured.eq_ignore_ascii_case(word)
            || (address.is_some() && [configured.parse().ok(), real_peer(each)].contains(&address))
    };
    let ways: [&dyn Fn(&Description) -> bool; 3] = [
        &|each| ids(each).iter().any(|id| id == word),
        &|each| each.name == word || is_peer(each) || each.id.to_string().starts_with(word),
        &|each| ids(each).iter().any(|id| id.starts_with(word)),
    ];
    let best = ways.into_iter().find(|way| !word.is_empty() && all.iter().any(way));
    all.into_iter().filter(|each| best.is_some_and(|way| way(each))).collect()
}

/// `found` is not empty.
pub fn only_connection(mut found: Vec<Description>, word: &str) -> Result<Description> {
    match found.len() {
        1 => Ok(found.remove(0)),
        _ => bail!("several connections match {word:?}:\n{}", candidates(&found)),
    }
}

/// `found` is not empty.
pub fn only_router(found: &[Description], word: &str) -> Result<RouterId> {
    match found {
        [first, others @ ..] if others.iter().all(|other| other.router == first.router) => Ok(first.router),
        _ => bail!("several routers match {word:?}:\n{}", candidates(found)),
    }
}

fn candidates(found: &[Description]) -> String {
    let mut table = Table::default();
    table.row(["CONNECTION", "NAME", "PEER", "PROJECT", "ROUTER"].map(|title| (title, Style::Plain)));
    for Description { id, name, peer, project, router, .. } in found.iter().take(MAX_LISTED) {
        let cells = [
            id.to_string(),
            name.clone(),
            peer.clone().unwrap_or_default(),
            project.clone(),
            router.to_string(),
        ];
        table.row(cells.map(|cell| (cell, Style::Plain)));
    }
    if found.len() > MAX_LISTED {
        table.note(&format!("and {} more", found.len() - MAX_LISTED));
    }
    table.render(false).trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::*;

    fn all() -> Vec<Description> {
        let rows = [
            ("branch", "2001:db8::1"),
            ("branch", "VPN.example.org"),
            (&connection_id(1).to_string(), "0.0.0.0"),
        ];
        let describe = |(n, (name, peer)): (u8, (&str, &str))| Description {
            id: connection_id(n),
            name: name.into(),
            peer: Some(peer.into()),
            project: format!("project{}", n / 3),
            service: service_id(n),
            router: router_id(n / 2),
        };
        (1..).zip(rows).map(describe).collect()
    }

    #[test]
    fn a_word_is_an_id_a_name_or_a_peer() {
        let real_peer = |each: &Description| (each.id == connection_id(3)).then(|| [203, 0, 113, 5].into());
        let table: [(&str, &[u8]); 11] = [
            (&connection_id(1).to_string(), &[1]),
            (&router_id(1).to_string(), &[2, 3]),
            (&service_id(2).to_string(), &[2]),
            ("project0", &[1, 2]),
            ("proj", &[1, 2, 3]),
            ("branch", &[1, 2]),
            ("bran", &[]),
            ("2001:DB8:0::1", &[1]),
            ("vpn.example.org", &[2]),
            ("203.0.113.5", &[3]),
            ("", &[]),
        ];
        for (word, expected) in table {
            let found = matching(all(), word, real_peer).into_iter().map(|each| each.id);
            assert!(found.eq(expected.iter().copied().map(connection_id)), "{word}");
        }
    }

    #[test]
    fn several_candidates_are_listed_as_text() {
        let mut found = all();
        found[0].name = "\x1b[2J".into();
        let error = only_connection(found.clone(), "x").unwrap_err().to_string();
        assert!(
            error.lines().count() == 5 && error.contains("VPN.example.org") && !error.contains('\x1b'),
            "{error}"
        );
        assert_eq!(
            (only_router(&found, "x").ok(), only_router(&found[1..], "x").ok()),
            (None, Some(router_id(1)))
        );
    }
}
