use serde_json::json;

use super::*;
use crate::{
    model::{examples::nets, *},
    rpc::recordings::recorded_result,
};

const ROUTER: &str = "89330acf-94d6-475e-be87-94c7ce46ec72";
/// The recorded connections, in order. The first three are of the first service.
const IDS: [&str; 4] = [
    "2bedd687-bfc9-418d-9d49-cf156d05bc7d",
    "7fb17f85-0f89-4ea7-b401-105ee6f7fe44",
    "982204c0-95d0-41ea-a9e9-78948838c2db",
    "fc9d3014-06f7-488d-a249-14afc0f339c6",
];
/// Where the IKEv1 connection, which is disabled, stands in the result.
const THIRD: &str = "/0/ipsec_site_connections/2";

fn edited(edits: &[(&str, Value)]) -> Listing {
    let mut result = recorded_result("get_vpn_services_on_host");
    for (pointer, value) in edits {
        *result.pointer_mut(pointer).unwrap() = value.clone();
    }
    read(&result.to_string()).unwrap()
}

fn connection(listing: &Listing, n: usize) -> &Connection {
    &listing.routers[&ROUTER.parse().unwrap()].connections[&IDS[n].parse().unwrap()]
}

fn settings(listing: &Listing, n: usize) -> Arc<Settings> {
    connection(listing, n).settings.clone().unwrap()
}

fn third_with(field: &str, value: Value) -> Listing {
    edited(&[(&format!("{THIRD}/{field}"), value)])
}

#[test]
fn the_recording_gives_one_router_with_both_services() {
    let listing = edited(&[]);
    let router = &listing.routers[&ROUTER.parse().unwrap()];
    assert_eq!((listing.routers.len(), router.services.len(), router.connections.len()), (1, 2, 4));
    assert!(!listing.partial && listing.statuses.is_empty());
    assert_eq!([0, 1, 2, 3].map(|n| router.enables(connection(&listing, n))), [true, true, false, true]);
    assert_ne!(connection(&listing, 0).service, connection(&listing, 3).service);
    assert!(settings(&listing, 0).subnets.is_ipv6());
    assert_eq!(settings(&listing, 1).subnets.local(), nets("10.1.0.0/24 10.2.0.0/24"));
    assert_eq!(settings(&listing, 3).subnets.peer(), nets("10.200.0.0/16"));

    let defaults = examples::settings(2);
    let expected = Settings {
        external: ExternalAddresses { v4: "198.18.1.112".parse().ok(), v6: None },
        local_id: Some(Identity::Address([198, 18, 1, 112].into())),
        peer_id: Some(Identity::Name("branch.example.org".into())),
        psk: Psk::new("key of t385-2").unwrap(),
        initiator: Initiator::ResponseOnly,
        mtu: 1400,
        ike: IkePolicy { version: IkeVersion::V1, aggressive: true, ..defaults.ike },
        ..defaults
    };
    assert_eq!(*settings(&listing, 2), expected);
}

#[test]
fn only_a_list_is_a_listing() {
    assert_eq!(read("[]"), Ok(Listing::default()));
    for result in ["null", "{}", "\"\"", "0"] {
        assert!(read(result).is_err(), "{result}");
    }
}

#[test]
fn a_bad_field_costs_one_connection_its_settings_and_nothing_else() {
    let table = [
        ("psk", json!(["hunter2"]), "psk: "),
        ("psk", json!(""), "key is empty"),
        ("peer_address", json!("%any"), "peer address"),
        ("peer_id", json!("@a\nb"), "identity"),
        ("peer_cidrs", json!(["10.0.0.0/33"]), "subnet"),
        ("peer_cidrs", json!(["fd00::/64"]), "mix"),
        ("local_cidrs", json!([]), "0 local"),
        ("mtu", json!("1500"), "mtu: "),
        ("dpd_interval", json!(-1), "dpd_interval: "),
        ("dpd_action", json!("panic"), "DPD action"),
        ("ikepolicy", json!({"psk": "hunter2"}), "required"),
        ("ikepolicy/pfs", json!("group1"), "IKE policy: \"group1\""),
        ("ikepolicy/phase1_negotiation_mode", json!("base"), "phase 1 mode"),
        ("ipsecpolicy/lifetime_value", json!(59), "IPsec policy: a lifetime"),
    ];
    let intact = edited(&[]);
    for (field, value, cause) in table {
        let listing = third_with(field, value);
        let broken = connection(&listing, 2);
        let why = broken.settings.clone().unwrap_err().0;
        assert!(why.contains(cause), "{field}: {why}");
        assert!(!broken.admin_up && !listing.partial, "{field}");
        assert!([0, 1, 3].iter().all(|&n| connection(&listing, n) == connection(&intact, n)), "{field}");
        assert!(!format!("{listing:?}").contains("hunter2"), "{field}");
    }
}

#[test]
fn an_unreadable_admin_state_keeps_what_runs() {
    let listing = third_with("admin_state_up", json!("no"));
    assert!(connection(&listing, 2).admin_up && connection(&listing, 2).settings.is_err());
}

#[test]
fn a_broken_service_invalidates_its_own_connections_and_can_still_be_disabled() {
    for address in [json!("198.18.1"), json!(7), json!(null)] {
        let listing = edited(&[("/0/external_v4_ip", address), ("/0/admin_state_up", json!(false))]);
        let router = &listing.routers[&ROUTER.parse().unwrap()];
        let states =
            [0, 1, 2, 3].map(|n| connection(&listing, n)).map(|c| (c.settings.is_ok(), router.enables(c)));
        assert_eq!(states, [(false, false), (false, false), (false, false), (true, true)]);
        assert!(!listing.partial);
    }
}

#[test]
fn whatever_cannot_be_identified_makes_the_listing_partial() {
    let table = [
        ("/0", json!(7), 1),
        ("/0/id", json!(null), 1),
        ("/0/router_id", json!("../etc"), 1),
        ("/0/ipsec_site_connections", json!(null), 1),
        ("/0/ipsec_site_connections/0", json!([]), 3),
        ("/0/ipsec_site_connections/0/id", json!("x"), 3),
    ];
    for (pointer, value, remaining) in table {
        let listing = edited(&[(pointer, value)]);
        assert!(listing.partial, "{pointer}");
        assert_eq!(listing.routers[&ROUTER.parse().unwrap()].connections.len(), remaining, "{pointer}");
    }
}

#[test]
fn a_tunnel_that_can_work_is_not_refused() {
    let with = |field, value| settings(&third_with(field, value), 2);
    assert_eq!([json!(1u64 << 40), json!(null), json!(0)].map(|mtu| with("mtu", mtu).mtu), [65535, 1500, 68]);
    assert_eq!(with("local_id", json!(null)).local_id, None);
    assert_eq!(with("peer_id", json!("@")).peer_id, None);
    assert_eq!(with("dpd_timeout", json!(u64::MAX)).dpd.timeout, u32::MAX);
    assert_eq!(with("dpd_action", json!(null)).dpd.action, DpdAction::Hold);
    assert_eq!(with("peer_cidrs", json!(["10.9.0.1"])).subnets.peer(), nets("10.9.0.1/32"));
    assert_eq!(with("ikepolicy/auth_algorithm", json!("sha1")).ike.hash, Hash::Sha1);
    assert_eq!(with("ipsecpolicy/encryption_algorithm", json!("3des")).ipsec.cipher, Cipher::TripleDes);
    assert!(!with("ikepolicy/ike_version", json!("v2")).ike.aggressive);
    assert_eq!(with("name", json!(7)), settings(&edited(&[]), 2));
}

#[test]
fn the_older_style_can_take_its_subnet_from_the_service() {
    let listing = edited(&[("/1/ipsec_site_connections/0/local_cidrs", json!(null))]);
    assert_eq!(settings(&listing, 3).subnets.local(), nets("10.1.0.0/24"));
}

#[test]
fn text_that_is_not_unicode_costs_only_its_field() {
    let with = |field| {
        let mut result = recorded_result("get_vpn_services_on_host");
        *result.pointer_mut(&format!("{THIRD}/{field}")).unwrap() = "HALF".into();
        read(&result.to_string().replace("HALF", "\\ud800")).unwrap()
    };
    assert_eq!(with("name"), edited(&[]));
    assert!(connection(&with("local_id"), 2).settings.is_err());
}

#[test]
fn statuses_are_noted_apart_from_the_routers() {
    let listing = edited(&[("/1/status", json!("ACTIVE")), (&format!("{THIRD}/status"), json!("DOWN"))]);
    let expected =
        [(connection(&listing, 3).service.0, Status::Active), (IDS[2].parse().unwrap(), Status::Down)];
    assert_eq!(listing.statuses, expected.into());
    assert_eq!(listing.routers, edited(&[]).routers);
}

#[test]
fn labels_hold_the_remaining_text_but_no_key() {
    let listing =
        edited(&[(&format!("{THIRD}/name"), json!("é")), (&format!("{THIRD}/ikepolicy/name"), json!("p"))]);
    let Labels { project, name, extra } = &connection(&listing, 2).labels;
    assert_eq!((project.as_str(), name.as_str()), ("00000000000000000000000000000000", "é"));
    assert_eq!(
        extra.keys().cloned().collect::<Vec<_>>().join(" "),
        "auth_mode external_ip ikepolicy.id ikepolicy.lifetime_units ikepolicy.name ikepolicy.project_id \
         ikepolicy_id ipsecpolicy.id ipsecpolicy.lifetime_units ipsecpolicy.project_id ipsecpolicy_id \
         local_ep_group_id local_id peer_ep_group_id peer_id route_mode"
    );
    let service = &listing.routers[&ROUTER.parse().unwrap()].services[&connection(&listing, 3).service];
    assert_eq!(service.labels.extra["subnet.cidr"], "10.1.0.0/24");
}

/// Tries every kind of JSON value in every field of a connection.
#[test]
fn no_value_in_any_field_hides_a_connection_or_shows_its_key() {
    let result = recorded_result("get_vpn_services_on_host");
    let object = |pointer: &str| result.pointer(&format!("{THIRD}{pointer}")).unwrap().as_object().unwrap();
    for parent in ["", "/ikepolicy", "/ipsecpolicy"] {
        for field in object(parent).keys().filter(|field| !parent.is_empty() || *field != "id") {
            for value in [json!(null), json!(true), json!(-1.5), json!("?"), json!([[]]), json!({"a": {}})] {
                let listing = edited(&[(&format!("{THIRD}{parent}/{field}"), value)]);
                assert!(!listing.partial && !format!("{:?}", connection(&listing, 2)).contains("key of"));
            }
        }
    }
}

#[test]
fn a_reader_that_remembers_gives_what_a_fresh_one_does() {
    let first = crate::rpc::recordings::recorded_result("get_vpn_services_on_host");
    let mut second = first.clone();
    second[0]["ipsec_site_connections"][1]["psk"] = json!("another key");
    let mut reader = Reader::default();
    for result in [&first, &second, &json!([second[1]]), &first, &json!([])] {
        assert_eq!(reader.read(&result.to_string()), read(&result.to_string()));
    }
    assert!(reader.known.is_empty());
}
