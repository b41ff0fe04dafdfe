//! The files in `tests/recordings/COMMIT`, which that release's binary wrote for `record.py`.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use neutron_ovn_vpn_agent::{
    model::{
        AesMode, Cipher, Dpd, DpdAction, Identity, IkeVersion, Initiator, Reason, Router, RouterId, Settings,
        Status, Transit, snapshot::Snapshot,
    },
    observe::show_status,
    restore::Store,
};
use serde_json::Value;

const DAY: Duration = Duration::from_secs(86400);

fn recordings() -> impl Iterator<Item = PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings");
    include_str!("commits").lines().map(move |commit| folder.join(commit))
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn restore_file(base: &Path, id: RouterId) -> Value {
    read_json(&base.join(format!("restore/{id}.json")))
}

/// Loads the recording's one router, as on the day when it was saved.
fn restore(recording: &Path) -> (RouterId, Router, Transit, Timestamp) {
    let store = Store::new(recording);
    let id = store.routers().unwrap()[0];
    let saved = restore_file(recording, id)["confirmed"].as_str().unwrap().parse().unwrap();
    let [(id, router, transit)] = store.load(DAY, saved).unwrap().try_into().expect("one router loads");
    (id, router, transit, saved)
}

fn settings<'a>(router: &'a Router, name: &str) -> &'a Settings {
    let connection = router.connections.values().find(|each| each.labels.name == name).unwrap();
    connection.settings.as_ref().unwrap()
}

/// A later version may add fields, at any depth.
#[track_caller]
fn assert_keeps(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            for (key, value) in old {
                assert!(new.contains_key(key), "{path}/{key} is missing");
                assert_keeps(&new[key], value, &format!("{path}/{key}"));
            }
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            for (index, value) in old.iter().enumerate() {
                assert_keeps(&new[index], value, &format!("{path}/{index}"));
            }
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

#[test]
fn a_released_restore_file_gives_the_settings_that_it_was_made_from() {
    for recording in recordings() {
        let (_, router, transit, _) = restore(&recording);
        assert_eq!(router.connections.len(), 5);
        let disabled = router.connections.values().filter(|each| !router.enables(each));
        assert_eq!(disabled.map(|each| &each.labels.name).collect::<Vec<_>>(), ["disabled"]);

        let ikev1 = settings(&router, "ikev1");
        assert_eq!(ikev1.ike.version, IkeVersion::V1);
        assert_eq!(ikev1.psk.expose(), b"second key");
        assert_eq!(ikev1.subnets.local(), ["10.1.0.0/24".parse().unwrap()]);
        assert_eq!(ikev1.subnets.pair_count(), 2);

        let named = settings(&router, "named");
        assert_eq!(named.psk.expose(), "third key ü".as_bytes());
        assert_eq!(named.local_id, Some(Identity::Name("cloud.example.org".into())));
        assert_eq!(named.peer_id, Some(Identity::Name("site.example.org".into())));
        assert_eq!(named.mtu, 1400);
        assert_eq!(named.dpd, Dpd { action: DpdAction::Restart, interval: 10, timeout: 40 });
        assert_eq!(named.ipsec.cipher, Cipher::Aes { bits: 256, mode: AesMode::Gcm(16) });

        assert_eq!(settings(&router, "responder").initiator, Initiator::ResponseOnly);
        assert_eq!(transit.external_mtu, 1500);
        assert_eq!(transit.default_gateways, ["198.18.0.1".parse::<std::net::IpAddr>().unwrap()]);
    }
}

#[test]
fn saving_a_released_restore_file_again_loses_nothing() {
    for recording in recordings() {
        let (id, router, transit, saved) = restore(&recording);
        let base = tempfile::tempdir().unwrap();
        Store::new(base.path()).save(id, &router, &transit, saved).unwrap();
        assert_keeps(&restore_file(base.path(), id), &restore_file(&recording, id), "");
    }
}

/// Between an upgrade and the restart, the new command asks the old agent.
#[test]
fn a_released_status_is_read_shown_and_printed_again() {
    let schema = serde_json::from_str(include_str!("../../schemas/status.json")).unwrap();
    for recording in recordings() {
        let released = read_json(&recording.join("status.json"));
        jsonschema::validate(&schema, &released).unwrap();
        let snapshot: Snapshot = serde_json::from_value(released.clone()).unwrap();
        assert_keeps(&serde_json::to_value(&snapshot).unwrap(), &released, "");

        let shown = show_status(&snapshot, snapshot.last_sync.unwrap(), false);
        for (name, status, reason) in [
            ("ikev2", Status::Active, None),
            ("ikev1", Status::Active, None),
            ("named", Status::Active, None),
            ("responder", Status::Down, Some(Reason::WaitingForPeer)),
            ("disabled", Status::Down, Some(Reason::Disabled)),
        ] {
            let connection = snapshot.routers[0].connections.iter().find(|each| each.name == name).unwrap();
            assert_eq!((connection.status, connection.reason), (status, reason), "{name}");
            let row = shown.lines().find(|line| line.contains(&connection.id.to_string())).unwrap();
            assert!(row.contains(status.as_str()), "{row}");
        }
    }
}
