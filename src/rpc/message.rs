//! What goes inside the envelope: requests, replies and failures.

use std::ops::Range;

use serde::{Deserialize, Deserializer};
use serde_json::{Value, json, value::RawValue};
use uuid::Uuid;

use super::envelope::{self, Unreadable};

pub const VERSION: &str = "1.0";
/// A request names routers and little else. It is parsed whole, so it has a limit of its own.
const MAX_REQUEST_BYTES: usize = 1 << 20;

/// The caller's context is never read: it can hold a user's token.
#[derive(Debug, Deserialize)]
pub struct Request {
    pub method: String,
    #[serde(default)]
    pub args: Value,
    /// An absent version means 1.0, but a null one does not.
    #[serde(default, deserialize_with = "present")]
    pub version: Option<Value>,
    pub namespace: Option<Value>,
    #[serde(rename = "_unique_id")]
    pub unique_id: Option<String>,
    /// A cast has no message id.
    #[serde(rename = "_msg_id")]
    pub msg_id: Option<String>,
    #[serde(rename = "_reply_q")]
    pub reply_queue: Option<String>,
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl Request {
    pub fn parse(text: &str) -> Result<Self, Unreadable> {
        if text.len() > MAX_REQUEST_BYTES {
            return Err(Unreadable::RequestTooLarge);
        }
        serde_json::from_str(text).map_err(|_| Unreadable::Fields("request"))
    }
}

/// A reply keeps its result as text, so that a large one is never held as a tree.
/// It has no `Debug`, because it holds keys.
pub struct Reply {
    pub msg_id: String,
    /// This is false if more replies to the same call follow.
    pub ending: bool,
    /// The class of the server's exception.
    pub failure: Option<String>,
    text: String,
    result: Option<Range<usize>>,
}

impl Reply {
    pub fn parse(text: String) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        struct Fields<'a> {
            _msg_id: String,
            ending: Option<bool>,
            failure: Option<String>,
            #[serde(borrow)]
            result: Option<&'a RawValue>,
        }
        let fields: Fields = serde_json::from_str(&text).map_err(|_| Unreadable::Fields("reply"))?;
        let result = fields.result.map(RawValue::get).map(|result| {
            let start = result.as_ptr().addr() - text.as_ptr().addr();
            start..start + result.len()
        });
        Ok(Self {
            msg_id: fields._msg_id,
            ending: fields.ending.unwrap_or(false),
            failure: fields.failure.as_deref().map(exception_class),
            result,
            text,
        })
    }

    /// Returns the result as JSON text.
    pub fn result(&self) -> &str {
        self.result.clone().map_or("null", |range| &self.text[range])
    }

    /// Merges this reply with an earlier one to the same call. The last result that is not null counts.
    pub fn after(self, earlier: Option<Self>) -> Self {
        match earlier {
            Some(Self { text, result, .. }) if self.result.is_none() => Self { text, result, ..self },
            _ => self,
        }
    }
}

fn exception_class(failure: &str) -> String {
    #[derive(Deserialize)]
    struct Exception {
        class: String,
    }
    let is_name =
        |name: &String| name.len() <= 100 && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
    let class = serde_json::from_str(failure).ok().map(|Exception { class }| class);
    class.filter(is_name).unwrap_or_else(|| "an exception".into())
}

/// An exception, as the Python caller rebuilds it.
#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    pub module: &'static str,
    pub class: &'static str,
    pub message: String,
}

pub fn fresh_id() -> String {
    Uuid::new_v4().simple().to_string()
}

/// Builds a call with Neutron's admin context. Without `is_admin`, lookups silently see only one project.
pub fn call(method: &str, args: &Value, msg_id: &str, reply_queue: &str) -> Vec<u8> {
    const NULL_CONTEXT: &str = "user user_id user_name user_domain project project_id project_name \
        project_domain domain system_scope auth_token global_request_id resource_uuid";
    let mut call = json!({
        "method": method,
        "args": args,
        "version": VERSION,
        "_msg_id": msg_id,
        "_reply_q": reply_queue,
        "_timeout": null,
        "_unique_id": fresh_id(),
        "_context_is_admin": true,
        "_context_is_admin_project": true,
        "_context_has_global_access": true,
        "_context_can_set_project_id": true,
        "_context_read_only": false,
        "_context_show_deleted": false,
        "_context_roles": ["admin", "member", "reader"],
        "_context_request_id": format!("req-{}", Uuid::new_v4()),
        "_context_user_identity": "- - - - -",
        "_context_timestamp": jiff::Timestamp::now().strftime("%Y-%m-%d %H:%M:%S%.6f").to_string(),
    });
    for field in NULL_CONTEXT.split_whitespace() {
        call[format!("_context_{field}")] = Value::Null;
    }
    envelope::seal(&call)
}

/// The Python caller needs `failure` even when it is null.
pub fn reply(msg_id: &str, outcome: &Result<Value, Failure>) -> Vec<u8> {
    let failure = outcome.as_ref().err().map(|Failure { module, class, message }| {
        json!({"class": class, "module": module, "message": message, "tb": [], "args": [message], "kwargs": {}})
            .to_string()
    });
    envelope::seal(&json!({
        "result": outcome.as_ref().ok(),
        "failure": failure,
        "ending": true,
        "_msg_id": msg_id,
        "_unique_id": fresh_id(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rpc::recordings::recorded;

    fn parse(reply: Value) -> Reply {
        Reply::parse(reply.to_string()).unwrap()
    }

    #[test]
    fn a_call_carries_the_context_that_neutron_sends() {
        let ours = envelope::open(call("m", &json!({}), "id", "queue"), None).unwrap();
        let ours: Value = serde_json::from_str(&ours).unwrap();
        let theirs = recorded("cast after a router is removed");
        let context = theirs.as_object().unwrap().iter().filter(|(key, _)| key.starts_with("_context_"));
        assert_eq!(context.clone().count(), 23);
        for (key, value) in context {
            match key.as_str() {
                "_context_roles" | "_context_request_id" | "_context_timestamp" => {
                    assert_eq!(ours[key].to_string().len(), value.to_string().len(), "{key}");
                }
                _ => assert_eq!(ours.get(key), Some(value), "{key}"),
            }
        }
    }

    #[test]
    fn recorded_replies_give_their_result_or_exception() {
        let empty = parse(recorded("get_vpn_services_on_host, agent unknown"));
        assert_eq!((empty.result(), empty.ending, &empty.failure), ("[]", true, &None));
        assert_eq!(empty.msg_id, "3648ffa6df2b46a880b40eaea99b6676");
        assert_eq!(parse(recorded("update_status")).result(), "null");
        let failed = parse(recorded("get_vpn_transit_network_details, no gateway"));
        assert_eq!(failed.failure.unwrap(), "AttributeError");
    }

    #[test]
    fn an_unreadable_failure_is_still_a_failure() {
        for failure in ["", "hunter2", r#"{"class": "psk = hunter2"}"#] {
            let reply = parse(json!({"_msg_id": "a", "ending": true, "result": [], "failure": failure}));
            assert_eq!(reply.failure.unwrap(), "an exception");
        }
    }

    #[test]
    fn a_result_sent_before_the_ending_is_kept() {
        let first = parse(json!({"_msg_id": "a", "result": [1]}));
        assert!(!first.ending);
        let last = parse(json!({"_msg_id": "a", "result": null, "ending": true})).after(Some(first));
        assert_eq!((last.result(), last.ending), ("[1]", true));
    }

    #[test]
    fn an_oversized_request_is_refused() {
        let request = json!({"method": "m", "args": "x".repeat(MAX_REQUEST_BYTES)});
        assert_eq!(Request::parse(&request.to_string()).unwrap_err(), Unreadable::RequestTooLarge);
    }
}
