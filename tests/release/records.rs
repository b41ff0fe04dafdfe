//! The drivers' records in `tests/recordings/COMMIT`. They are private, so this is a module of the supervisor.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::Value;

use super::{
    record::{Entry, Record},
    select::select,
};
use crate::{
    drivers::{
        backend::{Abilities, Backend, Interface},
        libreswan::Pluto,
        selection::Selection,
        starter::Starter,
        templates::Files,
        vici::Vici,
    },
    model::{Connection, Invalid, PeerAddress, Tunnel, Wanted, examples::connection_id},
    restore::Store,
    storage,
};

fn recordings() -> impl Iterator<Item = PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings");
    include_str!("commits").lines().map(move |commit| folder.join(commit))
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Opens a driver's record, and selects the recorded router's connections by it.
fn open(recording: &Path, driver: &str, abilities: Abilities) -> (Record, Selection) {
    let store = Store::new(recording);
    let saved = read_json(&recording.join(format!("restore/{}.json", store.routers().unwrap()[0])));
    let saved = saved["confirmed"].as_str().unwrap().parse().unwrap();
    let (_, router, _) = store.load(Duration::from_secs(60), saved).unwrap().remove(0);
    let run = |connection: &Connection| {
        let settings = connection.settings.clone().unwrap();
        let PeerAddress::Address(peer) = settings.peer else { panic!("the server stores addresses") };
        Wanted::Run(Tunnel { local: settings.external.v4.unwrap().into(), peer, settings })
    };
    let enabled = router.connections.iter().filter(|(_, connection)| router.enables(connection));
    let wanted = enabled.map(|(&id, connection)| (id, run(connection))).collect();
    let record = Record::read(&recording.join(driver), abilities.interface).unwrap().unwrap();
    let selection = select(&wanted, &router, &record, &BTreeSet::new(), abilities, |_| Ok(()));
    assert_eq!(selection.running.len(), 4);
    (record, selection)
}

#[test]
fn a_released_vici_record_gives_the_names_that_charon_held() {
    for recording in recordings() {
        let (_, selection) = open(&recording, "vici", Vici::ABILITIES);
        let held = &read_json(&recording.join("vici/names.json"))["connections"];
        for running in selection.running.values() {
            let first_child = held[&running.ike_name][0].as_str().expect("charon held the IKE name");
            assert!(first_child.starts_with(&running.child_name), "{first_child}");
        }
    }
}

#[test]
fn a_released_files_record_matches_its_settings_and_files_and_is_written_back_whole() {
    for recording in recordings() {
        for (driver, abilities) in [("starter", Starter::ABILITIES), ("libreswan", Pluto::ABILITIES)] {
            let (record, selection) = open(&recording, driver, abilities);
            assert!(selection.running.values().all(|running| !running.is_outdated), "{driver}");

            let mut files = Files::read(&recording.join(driver).join("etc")).unwrap().unwrap();
            if driver == "libreswan" {
                // Its empty template renders as a line end, which is digested but never written.
                files.strongswan = "\n".into();
            }
            let digests = files.digests(&selection);
            assert_eq!(
                [&digests.setup, &digests.shared, &digests.whole],
                [&record.setup, &record.shared, &record.whole]
            );
            let texts = record.connections.iter().map(|(&id, entry)| (id, entry.text.clone()));
            assert_eq!(digests.connections, BTreeMap::from_iter(texts));

            let copy = tempfile::tempdir().unwrap();
            record.write(copy.path(), Interface::Files).unwrap();
            assert_eq!(
                read_json(&copy.path().join("files.json")),
                read_json(&recording.join(driver).join("files.json"))
            );
        }
    }
}

#[test]
fn format_1_opens_and_a_later_one_is_refused() {
    let files = r#"{"version":1,"salt":"s","setup":"a","shared":"b","files":"c","connections":
            {"00000000-0000-0000-0000-000000000301":{"settings":"d","text":"e","refusal":"no"}}}"#;
    let vici = r#"{"version":1,"salt":"s","inherited":{"00000000-0000-0000-0000-000000000301":"d"}}"#;
    let table = [
        (Interface::Files, "files.json", files, "c", "e", Some(Invalid("no".into()))),
        (Interface::Vici, "strongswan.json", vici, "", "", None),
    ];
    for (interface, file, stored, whole, text, refusal) in table {
        let directory = tempfile::tempdir().unwrap();
        let read = |text: &str| {
            storage::write(&directory.path().join(file), text).unwrap();
            Record::read(directory.path(), interface)
        };
        let record = read(stored).unwrap().unwrap();
        assert_eq!((record.salt.as_str(), record.whole.as_str()), ("s", whole));
        let entry = Entry { settings: "d".into(), text: text.into(), refusal };
        assert_eq!(record.connections, [(connection_id(1), entry)].into());
        assert_eq!(read(&stored[..20]).unwrap(), None);
        assert!(read(r#"{"version":2}"#).unwrap_err().to_string().contains("has format 2"));
    }
}
