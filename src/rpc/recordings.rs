//! Messages that Neutron 29.0.0 sent, for unit tests.

use serde_json::Value;

pub fn recorded(name: &str) -> Value {
    let mut all: Value =
        serde_json::from_str(include_str!("../../tests/recordings/neutron-29.json")).unwrap();
    all.get_mut(name).unwrap().take()
}

pub fn recorded_result(name: &str) -> Value {
    recorded(name)["result"].take()
}
