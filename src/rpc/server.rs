//! Turns Neutron's requests into events and answers, and gives other agents' to a handler. It does no I/O.
//!
//! A call is answered on acceptance: the server moves a router's ports only after the answer, and
//! unbinds the router if none comes.

use std::{collections::VecDeque, fmt, panic::AssertUnwindSafe, sync::Arc};

use serde_json::Value;
use tracing::{debug, info, warn};

use super::{
    message::{self, Failure, Request, VERSION},
    peers,
};
use crate::model::{PeerRequest, RouterId, RpcEvent};

/// A sender repeats a message whose confirmation it missed, and the broker one whose ack it missed.
const REMEMBERED_IDS: usize = 256;
const DISPATCHER: &str = "oslo_messaging.rpc.dispatcher";

/// Takes another agent's request, and returns whether this agent has done what it asks.
pub(crate) type PeerHandler = Arc<dyn Fn(PeerRequest) -> bool + Send + Sync>;

/// This wrapper keeps the public `Server` `Debug` and unwind safe, which the handler is not.
#[derive(Default)]
struct Peers(AssertUnwindSafe<Option<PeerHandler>>);

impl fmt::Debug for Peers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Peers").finish_non_exhaustive()
    }
}

#[derive(Debug)]
pub struct Server {
    peers: Peers,
    ping: bool,
    seen: VecDeque<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Answer {
    pub queue: String,
    pub body: Vec<u8>,
}

impl Server {
    pub fn new(ping: bool) -> Self {
        Self { peers: Peers::default(), ping, seen: VecDeque::new() }
    }

    pub(crate) fn with_peers(self, peers: Option<PeerHandler>) -> Self {
        Self { peers: Peers(AssertUnwindSafe(peers)), ..self }
    }

    /// A repeated request gives no second event. It is answered again, as the first answer may be lost.
    pub fn handle(&mut self, request: Request) -> (Option<RpcEvent>, Option<Answer>) {
        let (event, outcome) = match self.dispatch(&request) {
            Ok((event, result)) => (event, Ok(result)),
            Err(failure) => (None, Err(failure)),
        };
        let is_new = request.unique_id.is_none_or(|id| self.remember(id));
        match &outcome {
            // A caller sees the failure itself, and health probes provoke one on purpose.
            Err(failure) if request.msg_id.is_none() => warn!("ignoring a cast: {:?}", failure.message),
            _ => debug!(method = ?shorten(&request.method), ?event, is_new, "request from Neutron"),
        }
        let answer = request.msg_id.zip(request.reply_queue.filter(|queue| is_queue_name(queue)));
        let answer = answer.map(|(id, queue)| Answer { queue, body: message::reply(&id, &outcome) });
        (event.filter(|_| is_new), answer)
    }

    fn remember(&mut self, id: String) -> bool {
        let id = shorten(&id);
        if self.seen.contains(&id) {
            return false;
        }
        self.seen.truncate(REMEMBERED_IDS - 1);
        self.seen.push_front(id);
        true
    }

    fn dispatch(&self, request: &Request) -> Result<(Option<RpcEvent>, Value), Failure> {
        let Request { method, args, .. } = request;
        check_version(request)?;
        if let Some((handle, request)) = self.peers.0.as_ref().zip(peers::decode(method, args)) {
            return Ok((None, handle(request).into()));
        }
        let event = match method.as_str() {
            // Whatever it names, something has changed.
            "vpnservice_updated" => Some(RpcEvent::Updated(router(&args["router"]["id"]))),
            "vpnservice_added_to_agent" => {
                let ids = args["router_ids"].as_array().ok_or_else(|| bad_argument(method, "router_ids"))?;
                Some(RpcEvent::Added(ids.iter().filter_map(router).collect()))
            }
            // No fetch stands in for an unreadable id: a fetch could take the router straight back.
            "vpnservice_removed_from_agent" => Some(RpcEvent::Removed(
                router(&args["router_id"]).ok_or_else(|| bad_argument(method, "router_id"))?,
            )),
            "agent_updated" => {
                let admin_state_up = args["payload"]["admin_state_up"].as_bool();
                info!(admin_state_up, "Neutron updated this agent; its tunnels stay as they are");
                None
            }
            "oslo_rpc_server_ping" if self.ping => return Ok((None, "pong".into())),
            // OpenStack-Helm's probes look for these very words.
            _ => {
                let message = format!("Endpoint does not support RPC method {}", shorten(method));
                return Err(Failure { module: DISPATCHER, class: "NoSuchMethod", message });
            }
        };
        Ok((event, Value::Null))
    }
}

fn check_version(request: &Request) -> Result<(), Failure> {
    let version = request.version.as_ref().map_or(VERSION, |version| version.as_str().unwrap_or("None"));
    if matches!(version, VERSION | "1.0.0") && request.namespace.is_none() {
        return Ok(());
    }
    let version = shorten(version);
    let method = shorten(&request.method);
    let message = format!("Endpoint does not support RPC version {version}. Attempted method: {method}");
    Err(Failure { module: DISPATCHER, class: "UnsupportedVersion", message })
}

fn bad_argument(method: &str, name: &str) -> Failure {
    let message = format!("{method}() lacks a valid argument '{name}'");
    Failure { module: "builtins", class: "TypeError", message }
}

fn router(id: &Value) -> Option<RouterId> {
    id.as_str()?.parse().ok()
}

fn is_queue_name(name: &str) -> bool {
    (1..=255).contains(&name.len()) && !name.contains('\0')
}

fn shorten(text: &str) -> String {
    text.chars().take(100).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::rpc::{envelope, recordings::recorded};

    const ROUTER: &str = "89330acf-94d6-475e-be87-94c7ce46ec72";

    fn handle(server: &mut Server, request: &Value) -> (Option<RpcEvent>, Option<Answer>) {
        server.handle(Request::parse(&request.to_string()).unwrap())
    }

    /// The event, and the result or the exception's class.
    fn call(ping: bool, mut request: Value) -> (Option<RpcEvent>, Value) {
        request["_msg_id"] = "7".into();
        request["_reply_q"] = "reply_x".into();
        let (event, answer) = handle(&mut Server::new(ping), &request);
        let Answer { queue, body } = answer.unwrap();
        let reply = message::Reply::parse(envelope::open(body, None).unwrap()).unwrap();
        assert_eq!((queue.as_str(), reply.msg_id.as_str(), reply.ending), ("reply_x", "7", true));
        let result = serde_json::from_str(reply.result()).unwrap();
        (event, reply.failure.map_or(result, Value::from))
    }

    #[test]
    fn recorded_casts_become_events_once_and_are_not_answered() {
        let mut server = Server::new(false);
        let router = ROUTER.parse().unwrap();
        for (name, event) in [
            ("cast after a connection is created", RpcEvent::Updated(Some(router))),
            ("cast after a router is removed", RpcEvent::Removed(router)),
        ] {
            assert_eq!(handle(&mut server, &recorded(name)), (Some(event), None));
            assert_eq!(handle(&mut server, &recorded(name)), (None, None));
        }
    }

    #[test]
    fn an_update_counts_whatever_it_names() {
        for args in [json!(null), json!([]), json!({"router": 1}), json!({"router": {"id": "../x"}})] {
            let outcome = call(false, json!({"method": "vpnservice_updated", "args": args}));
            assert_eq!(outcome, (Some(RpcEvent::Updated(None)), Value::Null), "{args}");
        }
    }

    #[test]
    fn added_routers_are_accepted_at_once() {
        let request = json!({"method": "vpnservice_added_to_agent", "args": {"router_ids": [ROUTER, "x"]}});
        assert_eq!(call(false, request), (Some(RpcEvent::Added(vec![ROUTER.parse().unwrap()])), Value::Null));
    }

    #[test]
    fn other_requests_are_answered_without_an_event() {
        let table = [
            (true, json!({"method": "oslo_rpc_server_ping"}), json!("pong")),
            (false, json!({"method": "oslo_rpc_server_ping"}), json!("NoSuchMethod")),
            (false, json!({"method": "agent_updated", "args": {"payload": {}}}), json!(null)),
            (false, json!({"method": "vpnservice_updated", "version": "1.1"}), json!("UnsupportedVersion")),
            (false, json!({"method": "unknown", "version": null}), json!("UnsupportedVersion")),
            (false, json!({"method": "vpnservice_updated", "namespace": "x"}), json!("UnsupportedVersion")),
            (false, json!({"method": "vpnservice_added_to_agent"}), json!("TypeError")),
            (
                false,
                json!({"method": "vpnservice_removed_from_agent", "args": {"router_id": "x"}}),
                json!("TypeError"),
            ),
        ];
        for (ping, request, outcome) in table {
            assert_eq!(call(ping, request.clone()), (None, outcome), "{request}");
        }
    }

    #[test]
    fn a_reply_queue_that_amqp_cannot_name_gets_no_answer() {
        for queue in [String::new(), "q".repeat(256), "a\0b".into()] {
            let request = json!({"method": "vpnservice_updated", "_msg_id": "7", "_reply_q": queue});
            assert_eq!(handle(&mut Server::new(false), &request), (Some(RpcEvent::Updated(None)), None));
        }
    }

    #[test]
    fn the_memory_of_ids_is_bounded() {
        let mut server = Server::new(false);
        assert!((0..=REMEMBERED_IDS).all(|n| server.remember(n.to_string())));
        assert_eq!((server.remember("1".into()), server.remember("0".into())), (false, true));
    }
}
