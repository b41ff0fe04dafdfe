//! Which of several findings becomes the cause. The lab has a broken set-up for each cause by itself.

use std::time::Duration;

use super::{Facts, diagnose};
use crate::{
    model::{
        ConnectionDetails, Hop, KernelSa, OvnRelease, Path, Quote, Reason, SaDetails, Stranger, examples::*,
    },
    observe::{
        Overview,
        tests::{now, snapshot, state},
    },
};

struct Case {
    reason: Option<Reason>,
    details: ConnectionDetails,
    path: Path,
    strangers_attempts: u64,
    damaged: u64,
    ovn: &'static str,
}

fn cause(change: fn(&mut Case)) -> &'static str {
    let (peer, hop) = ([203, 0, 113, 1].into(), Some(Hop { address: [198, 18, 0, 1].into(), answers: true }));
    let sa = SaDetails {
        local_subnets: nets("10.1.0.0/24"),
        peer_subnets: nets("10.9.0.0/24"),
        peer_address: Some(peer),
        next_rekey: None,
        last_packet_in: Some(now()),
        last_packet_out: Some(now()),
    };
    let details = ConnectionDetails { sas: vec![sa], ..ConnectionDetails::default() };
    let path = Path { next_hop: hop, router: hop, mtu: 1500, largest_ping: Some(1500) };
    let mut case =
        Case { reason: None, details, path, strangers_attempts: 1, damaged: 0, ovn: "26.03.2-21.8.0-82.14" };
    change(&mut case);

    let mut connection = state(1, case.reason);
    connection.tunnel.iter_mut().for_each(|tunnel| tunnel.missing_pairs.clear());
    let mut overview = Overview::from(snapshot(vec![connection]));
    overview.details.ovn_release = OvnRelease::from_internal_version(case.ovn);
    let stranger =
        Stranger { address: [192, 0, 2, 9].into(), attempts: case.strangers_attempts, last_attempt: now() };
    overview.details.strangers.insert(router_id(1), vec![stranger]);
    let (spi, algorithms, damaged) = (String::new(), Vec::new(), case.damaged);
    let kernel_sa = KernelSa {
        source: peer,
        destination: peer,
        spi,
        reqid: 1,
        algorithms,
        is_in_udp: false,
        bytes: 0,
        packets: 1000,
        replayed: 0,
        damaged,
    };
    let (router, connection) = overview.connections().next().unwrap();
    let (details, path, kernel_sas) = (&case.details, Ok(case.path), Ok(vec![kernel_sa]));
    let facts = Facts {
        overview: &overview,
        router,
        connection,
        details,
        path,
        kernel_sas,
        drops: Vec::new(),
        now: now(),
    };
    let cause = diagnose(&facts).likeliest.map_or("none", |suspect| suspect.cause);
    assert!(
        cause == "none"
            || include_str!("../../docs/guides/troubleshooting.md").contains(&format!("`{cause}`"))
    );
    cause
}

fn ago(seconds: u64) -> Option<jiff::Timestamp> {
    Some(now() - Duration::from_secs(seconds))
}

#[test]
fn the_fault_that_hides_the_others_is_the_cause() {
    type Row = (fn(&mut Case), &'static str);
    let table: [Row; 15] = [
        (|_| {}, "none"),
        (|case| case.path.largest_ping = None, "none"),
        (|case| case.damaged = 9, "none"),
        (|case| (case.damaged, case.details.sas[0].last_packet_in) = (500, None), "integrity"),
        (|case| case.details.sas[0].last_packet_in = ago(4), "none"),
        (|case| case.details.sas[0].last_packet_in = ago(6), "one-way"),
        (
            |case| {
                (case.details.sas[0].last_packet_in, case.details.sas[0].last_packet_out) = (None, ago(900))
            },
            "none",
        ),
        (|case| case.strangers_attempts = 50, "none"),
        (|case| case.ovn = "26.03.1-21.8.0-82.14", "ovn-drops-arp"),
        (|case| (case.ovn, case.reason) = ("26.03.1-21.8.0-82.14", Some(Reason::NoResponse)), "no-response"),
        (|case| case.reason = Some(Reason::NoResponse), "no-response"),
        (|case| (case.reason, case.strangers_attempts) = (Some(Reason::NoResponse), 3), "wrong-address"),
        (|case| (case.reason, case.path.next_hop) = (Some(Reason::NoResponse), None), "gateway-silent"),
        (
            |case| (case.reason, case.details.quote) = (Some(Reason::NoResponse), Some(Quote::OtherVersion)),
            "no-ike-proposal",
        ),
        (
            |case| {
                (case.reason, case.details.quote) =
                    (Some(Reason::NoEspProposal), Some(Quote::SilentOnNatPort))
            },
            "no-esp-proposal",
        ),
    ];
    for (row, (change, expected)) in table.into_iter().enumerate() {
        assert_eq!(cause(change), expected, "row {row}");
    }
}
