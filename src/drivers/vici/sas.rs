//! Reads charon's answer to `list-sas`. No I/O.

use crate::drivers::{
    algorithms::Suite,
    backend::Unreadable,
    charon::{phase, selector},
    state::{Algorithms, Child, Definition, Ike, State},
};
use crate::vici::{Fields, Message, Section};

pub fn parse(listed: &[Message]) -> Result<State, Unreadable> {
    let mut state = State::default();
    for (name, ike) in listed.iter().map(Message::root).flat_map(Section::sections) {
        let ike = &Fields::of(ike);
        let (id, status) = (number(ike, "uniqueid"), ike.text("state"));
        if status.is_empty() {
            return Err(Unreadable("an IKE SA has no state"));
        }
        let mut tasks = ike.list("tasks-active").chain(ike.list("tasks-queued"));
        if tasks.any(|task| task == "CHILD_CREATE" || task == "QUICK_MODE") {
            state.pending.insert(name.to_string());
        }
        state.ikes.push(Ike {
            id,
            name: name.into(),
            is_responder: ike.text("initiator") != "yes",
            is_half_open: matches!(&*status, "CREATED" | "CONNECTING"),
            age: Some(number(ike, "established")),
        });
        if !matches!(&*status, "DELETING" | "DESTROYING") {
            for (_, sa) in ike.section("child-sas").sections() {
                state.children.extend(child(ike, &Fields::of(sa))?);
            }
        }
    }
    Ok(state)
}

/// Returns `None` for a child that carries no traffic.
fn child(ike: &Fields, sa: &Fields) -> Result<Option<Child>, Unreadable> {
    let is_v1 = ike.text("version") == "1";
    let Some(phase) = phase(&sa.text("state"), is_v1)? else { return Ok(None) };
    let side = |name| sa.list(name).flat_map(|text| selector(&text)).collect();
    Ok(Some(Child {
        id: number(sa, "uniqueid"),
        ike: number(ike, "uniqueid"),
        definition: Definition::new(sa.text("name"), side("local-ts"), side("remote-ts")),
        peer: ike.parsed("remote-host"),
        is_v1,
        phase,
        is_inherited: false,
        is_for_one_cpu: !sa.text("cpu").is_empty(),
        is_restricted: sa.list("local-ts").chain(sa.list("remote-ts")).any(|text| text.contains('[')),
        age: sa.parsed("install-time"),
        had_own_exchange: false,
        spi: sa.text("spi-in").min(sa.text("spi-out")).into(),
        ike_algorithms: algorithms(ike),
        algorithms: algorithms(sa),
        is_transport: sa.text("mode") == "TRANSPORT",
        nat_traversal: ike.text("nat-any") == "yes",
        bytes_in: number(sa, "bytes-in"),
        bytes_out: number(sa, "bytes-out"),
        rekey_in: sa.parsed("rekey-time"),
        idle: [sa.parsed("use-in"), sa.parsed("use-out")],
    }))
}

fn number(sa: &Fields, name: &str) -> u64 {
    sa.parsed(name).unwrap_or(0)
}

fn algorithms(sa: &Fields) -> Algorithms {
    let suite = Suite {
        cipher: sa.text("encr-alg").into(),
        key_bits: sa.parsed("encr-keysize"),
        integrity: sa.text("integ-alg").into(),
        prf: sa.text("prf-alg").into(),
        group: sa.text("dh-group").into(),
    };
    Algorithms { text: suite.to_string(), suite }
}
