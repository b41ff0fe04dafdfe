//! The views of one snapshot, whose names are hostile.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Metrics, Overview, show_overview, show_status};
use crate::model::{
    DaemonDetails, Details, Established, Reason, Status, Successor, Wall, Warning, WarningKind, examples::*,
    snapshot::*,
};

const HOSTILE: &str = "a\"} 1\n\x1b[2J\\";

pub fn now() -> Timestamp {
    "2026-12-01T12:00:00Z".parse().unwrap()
}

pub fn state(n: u8, reason: Option<Reason>) -> ConnectionState {
    let tunnel = Established {
        sa_count: 1,
        ike_algorithms: "IKE_SUITE".into(),
        ipsec_algorithms: "ESP_SUITE".into(),
        nat_traversal: true,
        bytes_in: 84,
        bytes_out: 3 << 19,
        missing_pairs: settings(n).subnets.pairs().collect(),
        follows_policy: false,
    };
    ConnectionState {
        id: connection_id(n),
        service: service_id(1),
        project: "事务所".into(),
        name: String::new(),
        peer: Some(format!("198.18.0.{n}")),
        status: reason.map_or(Status::Active, Reason::status),
        reason,
        detail: None,
        advice: reason.map(|reason| reason.advice().into()),
        since: now() - Duration::from_secs(3725 / u64::from(n)),
        tunnel: reason.is_none().then_some(tunnel),
    }
}

pub fn snapshot(connections: Vec<ConnectionState>) -> Snapshot {
    let up = LinkState { up: true, since: now() - Duration::from_secs(90_000), detail: None };
    let down = LinkState { up: false, since: now(), detail: Some("refused".into()) };
    Snapshot {
        version: "1".into(),
        host: "gw".into(),
        ready: false,
        problem: Some("waiting for RabbitMQ: refused".into()),
        links: LinkStates { ovs: up.clone(), southbound: up.clone(), rabbitmq: down, neutron: up },
        last_sync: Some(now() - Duration::from_secs(7)),
        heartbeat_lag: 0,
        routers: vec![RouterState { id: router_id(1), problem: None, connections }],
        unlisted_routers: Vec::new(),
    }
}

#[test]
fn the_table_is_aligned_and_says_why() {
    let snapshot = snapshot(vec![state(1, None), state(20, Some(Reason::AuthenticationFailed))]);
    let expected = "\
The agent on gw is not ready: waiting for RabbitMQ: refused

LINK        STATE  FOR    DETAIL
ovs         up     1d01h
southbound  up     1d01h
rabbitmq    down   0s     refused
neutron     up     1d01h  last sync 7s ago

Router 00000000-0000-0000-0000-000000000101
CONNECTION                            PROJECT  PEER         STATE   FOR    IN    OUT
00000000-0000-0000-0000-000000000301  事务所   198.18.0.1   ACTIVE  1h02m  84 B  1.5 MiB
    IKE IKE_SUITE, IPsec ESP_SUITE, NAT-T, 1 SA
    What was negotiated is not what the connection's policies say.
    Pairs of subnets without an SA: 1, such as 10.1.0.0/24 to 10.128.1.0/24.
00000000-0000-0000-0000-000000000314  事务所   198.18.0.20  DOWN    3m06s  -     -
    Reason: authentication-failed
    Compare the pre-shared key and both identities with the peer's.
";
    assert_eq!(show_status(&snapshot, now(), false), expected);
    assert!(show_status(&snapshot, now(), true).contains("\x1b[32mACTIVE\x1b[0m  1h02m"));
}

#[test]
fn a_tenants_text_stays_text() {
    let hostile = ConnectionState { project: HOSTILE.into(), name: HOSTILE.into(), ..state(1, None) };
    let snapshot = snapshot(vec![hostile]);
    let table = show_status(&snapshot, now(), false);
    assert_eq!((table.matches(r"1\n\u{1b}[2J").count(), table.contains('\x1b')), (2, false));
    let metrics = Metrics::default().encode(&snapshot, now());
    assert!(metrics.contains("project=\"a\\\"} 1\\n\x1b[2J\\\\\","), "{metrics}");
    assert!(metrics.lines().all(|line| line.starts_with("# ") || line.starts_with("neutron_vpn_")));
}

#[test]
fn a_peers_text_in_a_failures_detail_stays_text() {
    let detail = Some(format!("{HOSTILE}\r\u{9b}\u{202e}"));
    let without_detail = state(1, Some(Reason::AuthenticationFailed));
    let failed = snapshot(vec![ConnectionState { detail: detail.clone(), ..without_detail.clone() }]);

    let table = show_status(&failed, now(), false);
    let expected = r#"    Reason: authentication-failed (a"} 1\n\u{1b}[2J\\r\u{9b}\u{202e})"#;
    assert!(table.lines().any(|line| line == expected), "{table}");

    let printed = Overview::from(failed.clone()).json().unwrap();
    assert!(printed.contains(r#""detail": "a\"} 1\n\u001b[2J\\\r\u009b\u202e","#), "{printed}");
    let parsed: Snapshot = serde_json::from_str(&printed).unwrap();
    assert_eq!(parsed.routers[0].connections[0].detail, detail);

    // A label with the peer's text would also let the peer make any number of series.
    let series = |snapshot: &Snapshot| {
        Metrics::default().encode(snapshot, now()).lines().map(String::from).collect::<BTreeSet<_>>()
    };
    assert_eq!(series(&failed), series(&snapshot(vec![without_detail])));
}

fn with_every_warning(snapshot: Snapshot) -> Overview {
    let warnings = WarningKind::ALL.iter().map(|&kind| Warning { kind, detail: HOSTILE.into() });
    let inherited = [(connection_id(1), Successor::AwaitsPeer)].into();
    let daemon = DaemonDetails {
        program: "charon".into(),
        version: "5.9.8".into(),
        pid: 7,
        stale: true,
        replaced_files: vec![HOSTILE.into()],
        sandboxed: true,
        missing_walls: Wall::ALL.into(),
    };
    let daemons = [(router_id(1), daemon)].into();
    let warnings = [(connection_id(1), warnings.collect())].into();
    Overview {
        snapshot,
        details: Details {
            warnings,
            standbys: [(connection_id(1), connection_id(2))].into(),
            inherited,
            daemons,
            ..Details::default()
        },
    }
}

#[test]
fn a_warning_shows_in_every_view_of_its_own_connection() {
    let overview = with_every_warning(snapshot(vec![state(1, None), state(2, None)]));
    let table = show_overview(&overview, now(), false, "");
    assert_eq!(table.matches("    Warning: in-the-clear: a\"} 1\\n\\u{1b}[2J\\\n").count(), 1, "{table}");

    let printed: Value = serde_json::from_str(&overview.json().unwrap()).unwrap();
    let connections = &printed["routers"][0]["connections"];
    assert_eq!(connections[0]["warnings"][0], json!({"kind": "in-the-clear", "detail": HOSTILE}));
    assert_eq!(connections[1]["warnings"], json!([]));
    assert_eq!(
        [&connections[0]["standby_for"], &connections[1]["standby_for"]],
        [&json!(connection_id(2)), &Value::Null]
    );

    let metrics = Metrics::default().encode_overview(overview, now());
    let series: Vec<_> =
        metrics.lines().filter(|line| line.starts_with("neutron_vpn_connection_warning")).collect();
    assert_eq!(series.len(), WarningKind::ALL.len());
    let labels = format!("connection=\"{}\",kind=\"narrowed\"}} 1", connection_id(1));
    assert!(series.iter().any(|line| line.ends_with(&labels)), "{metrics}");
}

#[test]
fn the_schema_describes_every_field_and_reason() {
    let mut schema: Value = serde_json::from_str(include_str!("../../schemas/status.json")).unwrap();
    for object in [
        "",
        "/definitions/link",
        "/definitions/router",
        "/definitions/connection",
        "/definitions/tunnel",
        "/definitions/warning",
    ] {
        schema.pointer_mut(object).unwrap()["additionalProperties"] = json!(false);
    }
    let reasons = Reason::ALL.iter().copied().map(Some).chain([None]);
    let shown =
        with_every_warning(snapshot(reasons.map(|reason| state(1, reason)).collect())).json().unwrap();
    let shown: Value = serde_json::from_str(&shown).unwrap();
    assert_eq!(jsonschema::validate(&schema, &shown).map_err(|error| error.to_string()), Ok(()));
}

#[test]
fn the_troubleshooting_page_has_an_entry_for_every_reason_and_warning() {
    let page = include_str!("../../docs/guides/troubleshooting.md");
    let reasons = Reason::ALL.iter().map(|reason| reason.as_str());
    for word in reasons.chain(WarningKind::ALL.iter().map(|kind| kind.as_str())) {
        assert!(page.contains(&format!("\n### `{word}`\n")), "{word}");
    }
}
