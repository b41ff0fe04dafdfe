//! Reads `whack --status` and `whack --trafficstatus`. No I/O.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use crate::drivers::{
    backend::Unreadable,
    state::{Child, Definition, Ike, Phase, State},
};

/// What the lines about one connection say of its newest SAs.
#[derive(Clone, Copy, Default)]
struct Details<'a> {
    peer: Option<IpAddr>,
    ike_algorithms: &'a str,
    algorithms: &'a str,
    group: &'a str,
    is_transport: bool,
}

pub fn version(status: &str) -> Option<&str> {
    Some(status.split_once("pluto_version=")?.1.trim_start_matches('v'))
}

pub fn parse(status: &str) -> Result<State, Unreadable> {
    let (mut state, mut details) = (State::default(), HashMap::<_, Details>::new());
    let (mut totals, mut counts_children) = (None, false);
    for line in status.lines().map(without_code) {
        totals = totals.or(line.strip_prefix("Total IPsec connections:"));
        counts_children |= line.starts_with("IPsec SAs: ") && !line.contains("authenticated(0)");
        if let Some((name, rest)) = named(line) {
            read_connection(name, rest, &mut state, details.entry(name).or_default());
        } else if let Some((id, rest)) = numbered(line) {
            read_sa(id, rest, &mut state);
        }
    }
    // A child that does not own the route only receives, and never sends again.
    let owners = state.children.iter().filter(|child| child.phase == Phase::Installed);
    let routed: HashSet<_> = owners.map(|child| child.definition.name.clone()).collect();
    state.children.retain(|child| routed.contains(&child.definition.name));
    let totals = totals.ok_or(Unreadable("the list has no line of totals"))?;
    if counts_children && !totals.ends_with("active 0") && state.children.is_empty() {
        return Err(Unreadable("it counts tunnels that are up, and no line about one is understood"));
    }
    for child in &mut state.children {
        let of = |name: &str| details.get(name).copied().unwrap_or_default();
        let own = of(&child.definition.name);
        let ike = state.ikes.iter().find(|ike| ike.id == child.ike).map_or(own, |ike| of(&ike.name));
        child.peer = own.peer;
        child.is_transport = own.is_transport;
        child.ike_algorithms.text = ike.ike_algorithms.into();
        child.algorithms.text = [own.algorithms, own.group].join("-").trim_end_matches('-').into();
    }
    Ok(state)
}

/// `--status` rounds the counters.
pub fn add_traffic(state: &mut State, traffic: &str) {
    for (id, rest) in traffic.lines().map(without_code).filter_map(numbered) {
        let count =
            |key| rest.split(", ").find_map(|field| field.strip_prefix(key)?.parse().ok()).unwrap_or(0);
        if let Some(child) = state.children.iter_mut().find(|child| child.id == id) {
            (child.bytes_in, child.bytes_out) = (count("inBytes="), count("outBytes="));
        }
    }
}

/// Version 4 starts each line with three digits.
pub fn without_code(line: &str) -> &str {
    line.split_once(' ')
        .filter(|(code, _)| code.len() == 3 && code.parse::<u16>().is_ok())
        .map_or(line, |(_, rest)| rest)
}

pub fn named(line: &str) -> Option<(&str, &str)> {
    line.strip_prefix('"')?.split_once('"')
}

fn numbered(line: &str) -> Option<(u64, &str)> {
    let (id, rest) = line.strip_prefix('#')?.split_once(": ")?;
    Some((id.parse().ok()?, rest))
}

fn read_connection<'a>(name: &str, rest: &'a str, state: &mut State, details: &mut Details<'a>) {
    let Some((_, text)) = rest.split_once(": ") else { return };
    match text.strip_prefix(' ').and_then(|detail| detail.trim_start().split_once(": ")) {
        Some(("IKEv1 algorithm newest" | "IKEv2 algorithm newest", value)) => details.ike_algorithms = value,
        Some(("ESP algorithm newest" | "AH algorithm newest", value)) => {
            let (algorithms, group) = value.split_once("; pfsgroup=").unwrap_or((value, ""));
            (details.algorithms, details.group) =
                (algorithms, if group.starts_with('<') { "" } else { group });
        }
        Some(("policy", value)) => details.is_transport = !value.contains("TUNNEL"),
        _ if text.starts_with(' ') || state.definitions.last().is_some_and(|last| last.name == name) => {}
        // SUBNET===HOST[ID]...HOST[ID]===SUBNET; more. Identities may hold anything, so it is read from its ends.
        _ => {
            let subnets = |text: Option<&str>| {
                let list = text.unwrap_or_default().split(';').next().unwrap_or_default();
                list.split([',', '{', '}']).filter_map(|subnet| subnet.parse().ok()).collect()
            };
            let (local, remote) = (subnets(text.split("===").next()), subnets(text.rsplit("===").next()));
            state.definitions.push(Definition::new(name, local, remote));
            let host = text.split_once("...").and_then(|(_, far)| far.split(['[', '<', '=', ';']).next());
            details.peer = host.and_then(|host| host.rsplit("---").next()?.parse().ok());
        }
    }
}

fn read_sa(id: u64, text: &str, state: &mut State) {
    if text.starts_with("pending ") {
        state.pending.extend(text.split('"').nth(1).map(String::from));
    }
    let Some((name, rest)) = named(text) else { return };
    // The line of a child's SPIs and counters has no `;`.
    let Some((heading, story)) = rest.split_once(';') else { return };
    // Up to 5.3 the state's name comes first, and its words follow in brackets. Later there are only the words.
    let (is_child, is_v1) = match heading.split_once(" (") {
        Some((name, _)) => (name.contains("CHILD") || name.contains("QUICK"), name.contains("QUICK")),
        None => {
            let is_quick = heading.contains("Quick Mode") || heading.ends_with("IPsec SA established");
            let is_named = heading.contains("Child SA") || heading.contains("IPsec SA");
            (is_quick || is_named || story.contains(" IKE SA #"), is_quick)
        }
    };
    if !is_child {
        state.ikes.push(Ike { id, name: name.into(), ..Ike::default() });
    } else if !heading.contains("established") {
        state.pending.insert(name.into());
    } else {
        let definition = state.definitions.iter().find(|definition| definition.name == name).cloned();
        let ike = story.rsplit_once('#').and_then(|(_, rest)| rest.split(';').next()?.parse().ok());
        let timer = |name| story.split_once(name)?.1.split_once("s;")?.0.parse().ok();
        state.children.push(Child {
            id,
            rekey_in: timer("REKEY in ").or_else(|| timer("REPLACE in ")),
            ike: ike.unwrap_or(0),
            definition: definition.unwrap_or_else(|| Definition::new(name, Vec::new(), Vec::new())),
            is_v1,
            phase: if story.contains("eroute owner") { Phase::Installed } else { Phase::Replaced },
            nat_traversal: !heading.contains(":500 "),
            ..Child::default()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::{super::dialect::follows_policy, *};
    use crate::model::{
        Settings,
        examples::{connection_id as id, nets, settings},
    };

    /// Connections 1 to 9 use IKEv2 and 10 to 18 IKEv1. In each set the first is plain, the second has two
    /// peer subnets, GCM and NAT-T, the third has AH, and the others fail.
    const RECORDINGS: [(&str, &str); 2] = [
        (
            include_str!("../../../tests/recordings/libreswan-4.10/status.txt"),
            include_str!("../../../tests/recordings/libreswan-4.10/traffic.txt"),
        ),
        (
            include_str!("../../../tests/recordings/libreswan-5.2/status.txt"),
            include_str!("../../../tests/recordings/libreswan-5.2/traffic.txt"),
        ),
    ];

    #[test]
    fn both_versions_show_the_same_tunnels() {
        for (status, traffic) in RECORDINGS {
            let mut state = parse(status).unwrap();
            add_traffic(&mut state, traffic);
            assert_eq!(state.definitions.len(), 20);
            assert_eq!(Vec::from_iter((1..=18).filter(|&n| state.is_up(id(n)))), [1, 2, 3, 10, 11, 12]);
            let table = [
                (1, "AES_CBC_128-HMAC_SHA2_256_128", false, 168, true),
                (3, "HMAC_SHA2_256_128", false, 0, false),
                (10, "AES_CBC_128-HMAC_SHA2_256_128-MODP2048", false, 0, true),
                (11, "AES_GCM_16_256-NONE-MODP2048", true, 0, false),
            ];
            for (n, algorithms, nat_traversal, bytes_out, follows) in table {
                let up = state.established(id(n), |child| follows_policy(child, &settings(n))).unwrap();
                assert_eq!(up.ike_algorithms, "AES_CBC_128-HMAC_SHA2_256-MODP2048");
                assert_eq!(
                    (up.ipsec_algorithms.as_str(), up.nat_traversal, up.bytes_out, up.follows_policy),
                    (algorithms, nat_traversal, bytes_out, follows),
                    "connection {n}"
                );
            }
            let child = state.children_of(id(2)).last().unwrap();
            assert_eq!(
                (child.peer, &child.definition.remote),
                ("198.18.0.2".parse().ok(), &nets("10.129.2.0/24"))
            );
            assert!(state.children.iter().all(|child| (27_000..28_800).contains(&child.rekey_in.unwrap())));
            let mut gcm: Settings = settings(2);
            gcm.ipsec.cipher = "aes-256-gcm-16".parse().unwrap();
            assert!(follows_policy(child, &gcm));
        }
    }

    /// Version 5.4 has no package yet. By its source, it prints a state's words without the name and the brackets.
    #[test]
    fn version_5_4_shows_the_same_without_the_names_of_states() {
        let reword = |line: &str| match line.split_once(" (").filter(|_| line.starts_with('#')) {
            Some((head, rest)) => {
                format!("{} {}\n", head.rsplit_once(' ').unwrap().0, rest.replacen(");", ";", 1))
            }
            None => format!("{}\n", line.replace("-NONE;", ";")),
        };
        let attempts = include_str!("../../../tests/recordings/libreswan-5.2/attempts.txt");
        let older = format!("{}{attempts}", RECORDINGS[1].0);
        let newer: String = older.lines().map(reword).collect();
        assert!(newer.contains("\":500 established Child SA; ") && !newer.contains("STATE_"));
        let mut expected = parse(&older).unwrap();
        for child in &mut expected.children {
            child.algorithms.text = child.algorithms.text.replace("-NONE", "");
        }
        let state = parse(&newer).unwrap();
        assert_eq!(state, expected);
        let mut gcm: Settings = settings(2);
        gcm.ipsec.cipher = "aes-256-gcm-16".parse().unwrap();
        assert!(follows_policy(state.children_of(id(2)).last().unwrap(), &gcm));
    }

    #[test]
    fn a_list_in_other_words_is_an_error_and_not_an_empty_one() {
        for (status, _) in RECORDINGS {
            let status = format!("{status}IPsec SAs: total(8), authenticated(8), anonymous(0)\n");
            assert!(parse(&status).is_ok());
            for (known, other) in
                [("Total IPsec", "All"), ("established", "up"), ("eroute owner", "in use"), ("#", "SA ")]
            {
                assert!(parse(&status.replace(known, other)).is_err(), "{other}");
            }
        }
    }

    #[test]
    fn a_pair_without_an_sa_is_missing() {
        let state = parse(RECORDINGS[0].0).unwrap();
        assert!(state.unserved_pairs(id(2)).map(|pair| &pair.name).eq([&format!("{}/0x1", id(2))]));
    }

    #[test]
    fn an_attempt_under_way_is_seen() {
        for status in [
            include_str!("../../../tests/recordings/libreswan-4.10/attempts.txt"),
            include_str!("../../../tests/recordings/libreswan-5.2/attempts.txt"),
        ] {
            let state = parse(&format!("Total IPsec connections: loaded 20\n{status}")).unwrap();
            assert!(state.is_pending(id(8)) && !state.is_pending(id(2)) && state.children.is_empty());
        }
    }
}
