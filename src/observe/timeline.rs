//! The history as `history` prints it: the events, and then each connection's availability with a timeline.

use std::collections::HashMap;

use jiff::{Timestamp, tz::TimeZone};

use super::{
    table::{Style, Style::Plain, Table},
    units::length,
};
use crate::{
    history::{Availability, Event, Report, Slice},
    model::{Cause, Status},
};

const LEGEND: &str = "█ up   ▄ partly down   _ down   - disabled   · not on this chassis";

/// Tickets give local times, so this shows those of `zone`.
pub(crate) fn show_history(report: &Report, zone: &TimeZone, coloured: bool) -> String {
    let local = |time: Timestamp| time.to_zoned_datetime(zone.clone()).strftime("%F %T").to_string();
    let names: HashMap<_, _> =
        report.connections.iter().map(|each| (each.description.id, &each.description.name)).collect();

    let mut events = Table::default();
    let offset = report.until.to_zoned_datetime(zone.clone()).strftime("%:z").to_string();
    events.note(&format!("From {} to {} (UTC{offset})", local(report.since), local(report.until)));
    if report.truncated {
        events.note("Rekeys or older events are left out. `--limit` shows more.");
    }
    events.note("");
    events.header(&["TIME", "CONNECTION", "NAME", "EVENT", "STATE", "REASON", "DETAIL"]);
    for Event { time, connection, kind, status, reason, detail } in &report.events {
        events.row([
            (local(*time).as_str(), Plain),
            (&connection.to_string()[..8], Plain),
            (names[connection], Plain),
            (kind.as_str(), Plain),
            (status.map_or("", Status::as_str), status.map_or(Plain, Style::from)),
            (reason.map_or("", Cause::as_str), Plain),
            (detail, Plain),
        ]);
    }

    let mut sums = Table::default();
    sums.note("");
    sums.header(&["CONNECTION", "NAME", "AVAILABILITY", "DROPS", "DOWN", "LONGEST"]);
    for summary in &report.connections {
        let Availability { availability, down_seconds, longest_outage_seconds, drops, timeline, .. } =
            &summary.sums;
        sums.row([
            (summary.description.id.to_string(), Plain),
            (summary.description.name.clone(), Plain),
            // Rounding down never shows 100 % for a tunnel that has dropped.
            (availability.map_or("-".into(), |share| format!("{:.3} %", (share * 1e5).floor() / 1e3)), Plain),
            (drops.to_string(), Plain),
            (outage(*down_seconds), Plain),
            (outage(*longest_outage_seconds), Plain),
        ]);
        sums.note(&format!("    {}", String::from_iter(timeline.map(mark))));
    }
    sums.note("");
    sums.note(LEGEND);
    events.render(coloured) + &sums.render(coloured)
}

fn outage(seconds: f64) -> String {
    if seconds < 10.0 { format!("{seconds:.1}s") } else { length(seconds as i64) }
}

fn mark(slice: Slice) -> char {
    match slice {
        Slice { was_up: true, was_down: true, .. } => '▄',
        Slice { was_down: true, .. } => '_',
        Slice { was_up: true, .. } => '█',
        Slice { was_disabled: true, .. } => '-',
        _ => '·',
    }
}
