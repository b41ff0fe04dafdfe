//! The requests that our agents make of each other, as they are on the wire. No I/O.

use serde_json::{Value, json};

use super::error::Error;
use crate::model::{PeerAnswer, PeerRequest};

const PING: &str = "ping_vpn_agent";
const KEEP: &str = "keep_router_until_moved";
const PREPARE: &str = "prepare_router";

pub fn encode(request: PeerRequest) -> (&'static str, Value) {
    match request {
        PeerRequest::Ping => (PING, json!({})),
        PeerRequest::Keep(router) => (KEEP, json!({"router_id": router})),
        PeerRequest::Prepare(router) => (PREPARE, json!({"router_id": router})),
    }
}

pub fn decode(method: &str, args: &Value) -> Option<PeerRequest> {
    let router = || args["router_id"].as_str()?.parse().ok();
    match method {
        PING => Some(PeerRequest::Ping),
        KEEP => router().map(PeerRequest::Keep),
        PREPARE => router().map(PeerRequest::Prepare),
        _ => None,
    }
}

pub fn answer(result: Result<&str, &Error>) -> PeerAnswer {
    match result {
        Ok("true") => PeerAnswer::Yes,
        Ok(_) => PeerAnswer::NotYet,
        Err(Error::Remote { .. }) => PeerAnswer::Unsupported,
        Err(Error::Timeout { .. }) => PeerAnswer::Silent,
        Err(_) => PeerAnswer::Unknown,
    }
}
