//! The fuzz targets' way to the drivers' private parsers. Only cargo-fuzz compiles it into the library.

use super::{
    backend::Unreadable,
    events::{Event, Remark},
    libreswan,
    selection::Selection,
    spelling::Spelled,
    starter,
    state::State,
    templates::{Files, LogReader},
    vici,
};
use crate::{
    model::{Identity, Psk},
    vici::Message,
};

pub fn daemon_log(log: &str) {
    read_log(starter::log::Reader::default(), log);
    read_log(libreswan::log::Reader::default(), log);
}

fn read_log(mut reader: impl LogReader, log: &str) {
    for line in log.lines() {
        for event in reader.read(line) {
            let Event::Logged(logged) = event else { continue };
            assert!(line.contains(&logged.text) && line.contains(&logged.name));
            // A quote has at most two parts of 300 characters.
            if let Some(Remark::Quote(quote)) = logged.remark {
                assert!(quote.to_string().chars().count() < 700);
            }
        }
    }
}

pub fn daemon_status(listing: &str) {
    let _ = (starter::status::version(listing), libreswan::status::version(listing));
    sum_up(starter::status::parse(listing));
    sum_up(libreswan::status::parse(listing).map(|mut state| {
        libreswan::status::add_traffic(&mut state, listing);
        state
    }));
}

pub fn listed_sa(message: Message) {
    sum_up(vici::sas::parse(&[message]));
}

fn sum_up(parsed: Result<State, Unreadable>) {
    let Ok(state) = parsed else { return };
    assert!(state.by_traffic().values().flatten().count() <= state.children.len());
    for id in state.owners() {
        let summary = state.established(id, |_| true);
        assert!(summary.is_none_or(|summary| (1..=state.children.len()).contains(&summary.sa_count)));
    }
}

/// An identity is stored as it was read, and is one token of each daemon's files.
pub fn identity(text: &str) {
    let Ok(Some(identity)) = Identity::from_server(text) else { return };
    assert_eq!(identity.to_string().parse().as_ref(), Ok(&identity));
    for dialect in [starter::dialect::DIALECT, libreswan::dialect::DIALECT] {
        let token = (dialect.identity)(&Spelled::Typed(identity.clone()));
        let quoted = token.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let inner = quoted.unwrap_or(&token);
        assert!(!inner.is_empty() && !inner.contains(|c: char| c.is_control() || "\"\\".contains(c)));
        assert!(quoted.is_some() || !token.contains(|c: char| c.is_whitespace() || "#={}".contains(c)));
    }
}

/// Cutting a file into sections loses none of it.
pub fn ipsec_conf(text: &str) {
    let files = Files { conf: text.into(), secrets: text.into(), strongswan: String::new() };
    assert_eq!(files.sections().map(|section| section.0).collect::<String>(), text);
    let Some(section) = files.sections().filter(|section| section.owner().is_some()).last() else { return };
    let id = section.owner().unwrap();
    let _ = (
        files.auto(section),
        files.digests(&Selection::default()),
        files.has_key(id, &Psk::new("key").unwrap()),
    );
    let without = files.only(|other| other != id);
    assert!(without.keeping(&files, &[id].into()).conf.contains(section.0));
}
