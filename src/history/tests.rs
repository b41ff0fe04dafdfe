//! The recorder and the reader, on real files.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{Reader, Recorder, Report, database};
use crate::{
    config::HistoryLimits,
    model::{Cause, Change, Description, Entry, Message, Standing, Status, examples::*},
};

const LIMITS: HistoryLimits = HistoryLimits { max_age: Duration::from_secs(86400), max_bytes: 1 << 20 };
const UP: Standing = Standing { status: Status::Active, cause: None };

/// An agent that has found connection 1 up, or has brought it up.
async fn agent(folder: &Path, limits: HistoryLimits, was_up: bool) -> Recorder {
    let recorder = Recorder::start(folder, limits).unwrap();
    let (id, service, router) = (connection_id(1), service_id(1), router_id(1));
    let description =
        Description { id, service, router, name: "a'); --".into(), peer: None, project: "p".into() };
    recorder.record(Entry::Listed(router, vec![description]));
    tell(&recorder, [Change::Found { standing: UP, detail: String::new(), was_up }]).await;
    recorder
}

async fn tell(recorder: &Recorder, changes: impl IntoIterator<Item = Change>) {
    for change in changes {
        recorder.record(Entry::Changed(connection_id(1), Instant::now(), change));
    }
    recorder.written().await;
}

fn flap() -> [Change; 2] {
    [Change::Drop(Cause::PeerClosed, "x".repeat(200)), Change::State(UP, String::new())]
}

fn report(folder: &Path, limit: usize) -> Report {
    let reader = Reader::open(folder).unwrap().unwrap();
    reader.report(reader.connections().unwrap(), Timestamp::UNIX_EPOCH, limit, Timestamp::now()).unwrap()
}

fn story(folder: &Path, limit: usize) -> String {
    let word = |event: &super::Event| event.reason.map_or(event.kind.as_str(), Cause::as_str);
    Vec::from_iter(report(folder, limit).events.iter().map(word)).join(" ")
}

#[tokio::test]
async fn a_story_outlives_restarts_and_the_routers_departure() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let first = agent(folder, LIMITS, false).await;
    tell(&first, flap().into_iter().chain([Change::Rekey { is_ike: false }])).await;
    assert_eq!(first.earlier_since(connection_id(1)), None);

    let second = agent(folder, LIMITS, true).await;
    assert_eq!(story(folder, 9), "state peer-closed state rekey");
    assert_eq!(second.earlier_since(connection_id(1)), Some(report(folder, 9).events[2].time));

    let after_reboot = agent(folder, LIMITS, false).await;
    assert_eq!(after_reboot.earlier_since(connection_id(1)), None);
    after_reboot.record(Entry::MovedAway(router_id(1)));
    after_reboot.written().await;
    assert_eq!(story(folder, 9), "state peer-closed state rekey unknown state move");
    assert_eq!(story(folder, 4), "state unknown state move");
    let (whole, cut) = (report(folder, 7), report(folder, 0));
    assert_eq!((whole.truncated, cut.truncated, cut.connections[0].sums.drops), (false, true, 2));
    assert_eq!(whole.connections[0].description.name, "a'); --");
    assert_eq!(database::path(folder).metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn a_flood_stays_within_the_size_and_costs_the_oldest_events() {
    let folder = tempfile::tempdir().unwrap();
    let recorder = agent(folder.path(), LIMITS, false).await;
    let began = report(folder.path(), 1).events[0].time;
    for round in 0..60u64 {
        let message = |n: u64| Message {
            time: began + Duration::from_micros(round * 100 + n),
            text: "y".repeat(240).into(),
        };
        recorder.keep_messages(connection_id(1), (0..100).map(message).collect());
        tell(&recorder, (0..100).flat_map(|_| flap())).await;
        assert_eq!(recorder.problem(), None);
        assert!(database::path(folder.path()).metadata().unwrap().len() <= LIMITS.max_bytes);
    }
    let kept = report(folder.path(), 20_000);
    assert!(kept.since > began && (1000..12_000).contains(&kept.events.len()), "{}", kept.events.len());
}

#[tokio::test]
async fn old_events_go_and_the_status_that_they_left_still_counts() {
    let folder = tempfile::tempdir().unwrap();
    tell(&agent(folder.path(), LIMITS, false).await, flap()).await;
    agent(folder.path(), HistoryLimits { max_age: Duration::ZERO, ..LIMITS }, true).await;
    let kept = report(folder.path(), 9);
    assert_eq!((kept.events.len(), kept.connections[0].sums.availability), (0, Some(1.0)));
}

#[tokio::test]
async fn a_file_that_is_damaged_emptied_or_deleted_begins_anew_with_the_present_status() {
    let damages: [fn(&Path); 3] = [
        |path| fs::write(path, [7; 9000]).unwrap(),
        |path| fs::write(path, "").unwrap(),
        |path| fs::remove_file(path).unwrap(),
    ];
    for (row, damage) in damages.into_iter().enumerate() {
        let folder = tempfile::tempdir().unwrap();
        let recorder = agent(folder.path(), LIMITS, false).await;
        damage(&database::path(folder.path()));
        tell(&recorder, flap()).await;
        assert_eq!((story(folder.path(), 9).as_str(), recorder.problem()), ("state peer-closed state", None));
        assert_eq!(folder.path().join("history.db.damaged").exists(), row == 0);
    }
}

#[tokio::test]
async fn a_later_format_is_named_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = database::path(folder.path());
    rusqlite::Connection::open(&path).unwrap().execute_batch("PRAGMA user_version = 2").unwrap();
    let before = fs::read(&path).unwrap();
    assert!(agent(folder.path(), LIMITS, true).await.problem().unwrap().contains("it has format 2"));
    assert!(format!("{:#}", Reader::open(folder.path()).err().unwrap()).contains("it has format 2"));
    assert_eq!(fs::read(&path).unwrap(), before);
}
