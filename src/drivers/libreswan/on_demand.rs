//! How pluto is asked to negotiate as if a packet had met a trap. No I/O.
//!
//! `whack --initiate` makes pluto keep the connection up by itself, whatever its DPD action, and nothing undoes
//! that without ending the SAs. A negotiation on demand leaves the next attempt to the agent.

use std::net::IpAddr;

use ipnet::IpNet;

use super::status::{named, without_code};
use crate::drivers::state::Definition;

/// Returns a source and a destination for which pluto can choose no other definition than `own`.
pub fn packet_for(own: &Definition, all: &[Definition]) -> Option<(IpAddr, IpAddr)> {
    // whack refuses the first address of 0.0.0.0/0.
    let (source, destination) = (own.local.first()?.broadcast(), own.remote.first()?.broadcast());
    let holds = |subnets: &[IpNet], address: IpAddr| subnets.iter().any(|subnet| subnet.contains(&address));
    let is_rival = |other: &Definition| {
        other.name != own.name && holds(&other.local, source) && holds(&other.remote, destination)
    };
    (source != destination && !all.iter().any(is_rival)).then_some((source, destination))
}

/// Reads whack's answer, because its exit code does not tell. pluto refuses a `conn` with `narrowing=yes`.
pub fn was_accepted(answer: &str) -> bool {
    answer.lines().any(|line| words(line).starts_with("initiate on"))
}

/// Returns the words with which pluto turns `whack --initiate` down.
pub fn refusal(answer: &str) -> Option<&str> {
    const STARTS: [&str; 5] = [
        "cannot initiate",
        "we cannot identify ourselves",
        "We cannot identify ourselves",
        "failed to initiate",
        "no connection",
    ];
    answer.lines().map(words).find(|words| STARTS.iter().any(|start| words.starts_with(start)))
}

fn words(line: &str) -> &str {
    let line = without_code(line);
    named(line).map_or(line, |(_, rest)| rest.trim_start_matches(": "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::nets;

    #[test]
    fn the_packet_matches_one_definition_alone() {
        let table = [
            ("10.1.0.0/24", "10.8.0.0/24", Some(("10.1.0.255", "10.8.0.255"))),
            ("10.1.0.0/24", "10.9.0.0/16", Some(("10.1.0.255", "10.9.255.255"))),
            ("10.1.0.0/24", "10.9.1.0/24", None),
            ("fd00:1::/112", "fd00:2::1/128", Some(("fd00:1::ffff", "fd00:2::1"))),
            ("10.2.0.0/24", "10.2.0.0/24", None),
            ("", "", None),
        ];
        let all = table.map(|(local, remote, _)| Definition {
            name: remote.into(),
            local: nets(local),
            remote: nets(remote),
            ..Definition::default()
        });
        for (own, (.., packet)) in all.iter().zip(table) {
            let packet = packet.map(|(from, to)| (from.parse().unwrap(), to.parse().unwrap()));
            assert_eq!(packet_for(own, &all), packet, "{}", own.name);
        }
    }

    #[test]
    fn both_versions_answers_are_understood() {
        let request = "initiate on-demand for packet 10.1.0.255:8-ICMP->10.128.1.255:0 by whack";
        let table = [
            (format!("002 {request}\n181 \"a\" #1: initiating IKEv2 connection"), true),
            (format!("\"a\": {request}"), true),
            (format!("029 cannot {request}: template connection"), false),
            (format!("EXPECTATION FAILED: \"a\": can't acquire (on-demand): {request}"), false),
        ];
        for (answer, expected) in table {
            assert_eq!(was_accepted(&answer), expected, "{answer}");
        }
    }
}
