//! Reads `stroke statusall`. No I/O.

use ipnet::IpNet;

use crate::drivers::{
    algorithms::Suite,
    backend::Unreadable,
    charon::{phase, selector},
    state::{Algorithms, Child, Definition, Ike, State},
};

pub fn version(listing: &str) -> Option<&str> {
    Some(listing.split_once("Swan ")?.1)
}

pub fn parse(listing: &str) -> Result<State, Unreadable> {
    let (before, sas) =
        listing.split_once("\nSecurity Associations (").ok_or(Unreadable("the list has no part for them"))?;
    let definition = |line: &str| {
        let (name, text) = line.trim_start().split_once(':')?;
        let (local, remote) = selectors(text.trim_start().strip_prefix("child:")?)?;
        Some(Definition::new(name, local, remote))
    };
    let mut state =
        State { definitions: before.lines().filter_map(definition).collect(), ..State::default() };
    // What the current IKE SA's children inherit, unless it is being deleted.
    let mut parent: Option<Child> = None;
    let (mut is_v1, mut has_ended_ike) = (false, false);
    for (name, kind, id, text) in sas.lines().filter_map(labelled) {
        let first_word = text.split([' ', ',']).next().unwrap_or_default();
        match (kind, first_word, &mut parent) {
            ('[', "DELETING" | "DESTROYING" | "REKEYED", _) => (parent, has_ended_ike) = (None, true),
            ('[', "CREATED" | "CONNECTING" | "ESTABLISHED" | "REKEYING" | "PASSIVE", _) => {
                let is_half_open = matches!(first_word, "CREATED" | "CONNECTING");
                state.ikes.push(Ike {
                    id,
                    name: name.into(),
                    is_half_open,
                    age: age(text),
                    ..Ike::default()
                });
                let peer = text.split_once("]...").and_then(|(_, far)| far.split('[').next()?.parse().ok());
                parent = Some(Child { ike: id, peer, ..Child::default() });
            }
            ('[', "IKEv1" | "IKEv2", Some(_)) => {
                is_v1 = first_word == "IKEv1";
                // A star marks our own SPI.
                if let Some(ike) = state.ikes.last_mut() {
                    ike.is_responder = text.contains("_r*");
                }
            }
            ('[', "IKE", Some(parent)) => {
                parent.ike_algorithms = algorithms(text.trim_start_matches("IKE proposal: "));
            }
            ('[', "Tasks", Some(_)) if !text.starts_with("Tasks passive") => {
                let asks = text.contains("CHILD_CREATE") || text.contains("QUICK_MODE");
                state.pending.extend(asks.then(|| name.into()));
            }
            ('{', _, Some(parent)) if text.contains(", reqid ") => {
                let Some(phase) = phase(first_word, is_v1)? else { continue };
                state.children.push(Child {
                    id,
                    is_v1,
                    phase,
                    spi: smaller_spi(text),
                    definition: Definition::new(name, Vec::new(), Vec::new()),
                    is_transport: text.contains("TRANSPORT"),
                    nat_traversal: text.contains(" in UDP"),
                    ..parent.clone()
                })
            }
            ('{', ..) => {
                if let Some(child) = state.children.last_mut().filter(|child| child.id == id) {
                    add_detail(child, text);
                }
            }
            _ => {}
        }
    }
    let has_lines = sas.lines().skip(1).any(|line| !matches!(line.trim(), "" | "none"));
    if has_lines && state.ikes.is_empty() && !has_ended_ike {
        return Err(Unreadable("no line of the list is understood"));
    }
    Ok(state)
}

/// `name[1]: text` is about an IKE SA, and `name{1}: text` about a child.
fn labelled(line: &str) -> Option<(&str, char, u64, &str)> {
    let (label, text) = line.trim_start().split_once(": ")?;
    let kind = if label.ends_with(']') { '[' } else { '{' };
    let (name, id) = label.rsplit_once(kind)?;
    Some((name, kind, id.trim_end_matches([']', '}']).parse().ok()?, text.trim()))
}

/// Reads `ESTABLISHED 5 minutes ago`. charon rounds down, so this is the most that the age can be.
fn age(text: &str) -> Option<u64> {
    let (count, unit) = duration(text.strip_prefix("ESTABLISHED ")?)?;
    Some((count + 1) * unit - 1)
}

/// Reads the `5 minutes` at the start of the text, as a count and the seconds in its unit.
fn duration(text: &str) -> Option<(u64, u64)> {
    let (count, unit) = text.split_once(' ')?;
    let units = [("second", 1), ("minute", 60), ("hour", 3600), ("day", 86400)];
    let (_, seconds) = units.into_iter().find(|(name, _)| unit.starts_with(name))?;
    Some((count.parse::<u32>().ok()?.into(), seconds))
}

/// Reads the 6 of `84 bytes_i (1 pkt, 6s ago)`.
fn idle(text: &str, counter: &str) -> Option<u64> {
    let (usage, _) = text.split_once(counter)?.1.strip_prefix(" (")?.split_once("s ago)")?;
    usage.rsplit(' ').next()?.parse().ok()
}

/// Reads `SPIs: c1a2b3c4_i c5d6e7f8_o`.
fn smaller_spi(text: &str) -> String {
    let spis = text.split_once(" SPIs: ").into_iter().flat_map(|(_, spis)| spis.split(' ').take(2));
    spis.filter_map(|spi| spi.split('_').next()).min().unwrap_or_default().into()
}

fn add_detail(child: &mut Child, text: &str) {
    if let Some(found) = selectors(text) {
        (child.definition.local, child.definition.remote) = found;
        child.is_restricted = text.contains('[');
    } else if let Some((names, _)) = text.split_once(", ") {
        let count =
            |unit| text.split_once(unit).and_then(|(before, _)| before.rsplit(' ').next()?.parse().ok());
        child.algorithms = algorithms(names);
        (child.bytes_in, child.bytes_out) = (count(" bytes_i").unwrap_or(0), count(" bytes_o").unwrap_or(0));
        child.idle = [" bytes_i", " bytes_o"].map(|counter| idle(text, counter));
        let rekey_in = text.split_once("rekeying in ").and_then(|(_, rest)| duration(rest));
        child.rekey_in = rekey_in.map(|(count, unit)| count * unit);
    }
}

fn selectors(text: &str) -> Option<(Vec<IpNet>, Vec<IpNet>)> {
    let side = |text: &str| text.split_whitespace().flat_map(selector).collect();
    text.split_once("===").map(|(local, remote)| (side(local), side(remote)))
}

/// The text is like `AES_CBC_128/HMAC_SHA2_256_128/PRF_HMAC_SHA2_256/MODP_2048`.
fn algorithms(text: &str) -> Algorithms {
    let mut suite = Suite::default();
    for part in text.split('/') {
        let starts = |starts: &[&str]| starts.iter().any(|start| part.starts_with(start));
        if starts(&["PRF_"]) {
            suite.prf = part.into();
        } else if starts(&["HMAC_", "AES_XCBC", "AES_CMAC"]) {
            suite.integrity = part.into();
        } else if starts(&["MODP_", "ECP_", "CURVE_"]) {
            suite.group = part.into();
        } else if suite.cipher.is_empty() && part != "ESN" {
            let sized = part.rsplit_once('_').and_then(|(name, bits)| Some((name, bits.parse().ok()?)));
            suite.cipher = sized.map_or(part, |(name, _)| name).into();
            suite.key_bits = sized.map(|(_, bits)| bits);
        }
    }
    Algorithms { text: text.into(), suite }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        drivers::charon::follows_policy,
        model::{
            IkeVersion,
            examples::{nets, settings},
        },
    };

    const RECORDING: &str = include_str!("../../../tests/recordings/strongswan-5.9.8/statusall.txt");
    const V1: &str = "ac8faa4d-b27b-44dd-bd67-dc840a5579a2";
    const V2: &str = "e77c4e66-c5d7-4c98-af22-1bf0ff6eda10";

    #[test]
    fn children_are_summed_up_by_connection() {
        let state = parse(RECORDING).unwrap();
        assert_eq!((state.definitions.len(), state.ikes.len()), (4, 2));
        assert_eq!([state.ikes[1].age, age("ESTABLISHED 5 minutes ago, a")], [Some(7), Some(359)]);
        let table = [
            (V1, IkeVersion::V1, 2, "AES_CBC_128/HMAC_SHA2_256_128/MODP_2048", (9744, 9828)),
            (V2, IkeVersion::V2, 1, "AES_CBC_128/HMAC_SHA2_256_128", (0, 0)),
        ];
        for (id, version, count, algorithms, bytes) in table {
            let mut settings = settings(1);
            settings.ike.version = version;
            let up =
                state.established(id.parse().unwrap(), |child| follows_policy(child, &settings)).unwrap();
            assert_eq!(
                (up.sa_count, up.ipsec_algorithms.as_str(), (up.bytes_in, up.bytes_out)),
                (count, algorithms, bytes)
            );
            assert!(up.follows_policy && up.nat_traversal && up.missing_pairs.is_empty());
        }
        let mut stronger = settings(1);
        stronger.ipsec.cipher = "aes-256".parse().unwrap();
        let child = &state.children[0];
        assert!(!follows_policy(child, &stronger));
        let times = state.children.iter().map(|child| (child.idle, child.rekey_in.unwrap() / 60));
        assert_eq!(Vec::from_iter(times), [([None; 2], 55), ([Some(0); 2], 54), ([Some(6); 2], 55)]);
        assert_eq!(
            (child.peer, &child.definition.remote),
            ("198.18.0.2".parse().ok(), &nets("10.128.20.0/24"))
        );
    }

    #[test]
    fn the_children_of_an_ike_sa_that_is_being_deleted_do_not_count() {
        let state = parse(&RECORDING.replace("[4]: ESTABLISHED 0 seconds ago", "[4]: DELETING")).unwrap();
        assert_eq!(Vec::from_iter(state.owners()), [V1.parse().unwrap()]);
    }

    #[test]
    fn a_list_in_other_words_is_an_error_and_not_an_empty_one() {
        let changes =
            [("Security Associations", "SAs"), ("ESTABLISHED", "UP"), ("INSTALLED", "UP"), ("]: ", "] ")];
        for (known, other) in changes {
            assert!(parse(&RECORDING.replace(known, other)).is_err(), "{other}");
        }
        assert_eq!(parse("\nSecurity Associations (0 up, 0 connecting):\n  none\n"), Ok(State::default()));
    }
}
