//! Cuts a byte stream into JSON-RPC 1.0 messages. It does no I/O.
//!
//! OVSDB sends bare JSON objects back to back, so a message ends where its braces balance. Each
//! byte is scanned once, however the reads fall.

use bytes::{Buf, BytesMut};
use serde_json::Value;

use super::error::Error;

/// The first download, the largest message, takes about 600 bytes for each port of the switch.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// The most levels of objects and arrays in a message. Real messages have about ten.
pub const MAX_DEPTH: usize = 32;

/// A message above this size does not leave its memory in the buffer.
const LARGE_BYTES: usize = 64 << 10;
const MAX_ERROR_CHARS: usize = 500;

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
    /// The error is the server's, as one short line.
    Reply {
        id: Value,
        outcome: Result<Value, String>,
    },
}

/// A decoder remembers how far it has scanned, so it must be given the same buffer each time.
#[derive(Debug, Default)]
pub struct Decoder {
    scanned: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Decoder {
    /// Takes the first message off `buffer`, if it is complete. An error ends the stream.
    pub fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Message>, Error> {
        let Some(length) = self.scan(buffer)? else { return Ok(None) };
        *self = Self::default();
        let parsed = serde_json::from_slice(&buffer[..length]);
        buffer.advance(length);
        if length > LARGE_BYTES {
            *buffer = BytesMut::from(&buffer[..]);
        }
        classify(parsed.map_err(|error| Error::Protocol(format!("bad JSON: {error}")))?).map(Some)
    }

    fn scan(&mut self, buffer: &mut BytesMut) -> Result<Option<usize>, Error> {
        if self.scanned == 0 {
            buffer.advance(buffer.len() - buffer.trim_ascii_start().len());
            if let Some(byte) = buffer.first().filter(|&&byte| byte != b'{') {
                return Err(Error::Protocol(format!("a message starts with byte {byte:#04x}, not with {{")));
            }
        }
        while let Some(&byte) = buffer.get(self.scanned) {
            self.scanned += 1;
            if self.scanned > MAX_MESSAGE_BYTES {
                return Err(Error::Protocol(format!("a message is longer than {MAX_MESSAGE_BYTES} bytes")));
            }
            match byte {
                _ if self.escaped => self.escaped = false,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.escaped = byte == b'\\',
                b'{' | b'[' if self.depth == MAX_DEPTH => {
                    return Err(Error::Protocol(format!("a message nests deeper than {MAX_DEPTH} levels")));
                }
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth == 1 => return Ok(Some(self.scanned)),
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
        }
        Ok(None)
    }
}

fn classify(mut members: serde_json::Map<String, Value>) -> Result<Message, Error> {
    let mut take = |name| members.remove(name).unwrap_or_default();
    match (take("method"), take("id")) {
        (Value::String(method), Value::Null) => Ok(Message::Notification { method, params: take("params") }),
        (Value::String(method), id) => Ok(Message::Request { id, method, params: take("params") }),
        (Value::Null, id) if !id.is_null() => {
            let outcome = match take("error") {
                Value::Null => Ok(take("result")),
                error => Err(describe(&error)),
            };
            Ok(Message::Reply { id, outcome })
        }
        _ => Err(Error::Protocol("a message is no request, notification or reply".into())),
    }
}

/// An error is a bare string, or an object with `error` and perhaps `details`.
pub(super) fn describe(error: &Value) -> String {
    let text = match (error.as_str().or(error["error"].as_str()), error["details"].as_str()) {
        (Some(kind), Some(details)) => format!("{kind}: {details}"),
        (Some(kind), None) => kind.to_owned(),
        (None, _) => error.to_string(),
    };
    text.chars().take(MAX_ERROR_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const STREAM: &str = concat!(
        r#"{"id":"echo","method":"echo","params":[]}"#,
        r#"{"id":null,"method":"update2","params":["}]\"{[","\\","\\\"","é\u007d"]}"#,
        " \r\n",
        r#"{"id":1,"result":[{"count":0}],"error":null}"#,
        r#"{"id":2,"error":"unknown method"}"#,
        r#"{"id":3,"result":null,"error":{"error":"syntax error","details":"a\nb"}}"#,
        "\n",
    );

    fn meant() -> Vec<Message> {
        vec![
            Message::Request { id: json!("echo"), method: "echo".into(), params: json!([]) },
            Message::Notification {
                method: "update2".into(), params: json!(["}]\"{[", "\\", "\\\"", "é}"])
            },
            Message::Reply { id: json!(1), outcome: Ok(json!([{"count": 0}])) },
            Message::Reply { id: json!(2), outcome: Err("unknown method".into()) },
            Message::Reply { id: json!(3), outcome: Err("syntax error: a b".into()) },
        ]
    }

    fn decode<'a>(reads: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<Message>, Error> {
        let mut decoder = Decoder::default();
        let mut buffer = BytesMut::new();
        let mut messages = Vec::new();
        for read in reads {
            buffer.extend_from_slice(read);
            while let Some(message) = decoder.decode(&mut buffer)? {
                messages.push(message);
            }
        }
        Ok(messages)
    }

    #[test]
    fn messages_survive_every_pair_of_split_points() {
        let bytes = STREAM.as_bytes();
        let meant = Ok(meant());
        for first in 0..=bytes.len() {
            for second in first..=bytes.len() {
                let reads = [&bytes[..first], &bytes[first..second], &bytes[second..]];
                assert_eq!(decode(reads), meant, "split at {first} and {second}");
            }
        }
        assert_eq!(decode(bytes.chunks(1)), meant);
    }

    #[test]
    fn what_is_not_a_message_is_refused_with_its_cause() {
        for (bytes, cause) in [
            (&b"HTTP/1.1 400"[..], "starts with byte 0x48"),
            (b"[1]", "starts with byte 0x5b"),
            (b"}", "starts with byte 0x7d"),
            (b"{]", "bad JSON"),
            (b"{\"id\":\"\xff\"}", "bad JSON"),
            (b"{}", "no request"),
            (br#"{"id":1,"method":7}"#, "no request"),
        ] {
            let error = decode([bytes]).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn the_depth_limit_is_exact() {
        let open = |depth: usize| format!(r#"{{"id":1,"result":{}"#, "[".repeat(depth - 1));
        let deepest = open(MAX_DEPTH) + &"]".repeat(MAX_DEPTH - 1) + "}";
        assert_eq!(decode([deepest.as_bytes()]).unwrap().len(), 1);
        assert!(decode([open(MAX_DEPTH + 1).as_bytes()]).unwrap_err().to_string().contains("deeper"));
    }

    #[test]
    fn the_size_limit_is_exact() {
        let mut bytes = br#"{"id":1,"result":""#.to_vec();
        bytes.resize(MAX_MESSAGE_BYTES - 2, b'x');
        assert_eq!(decode([&bytes[..], b"\"}", STREAM.as_bytes()]).unwrap()[1..], meant());
        assert!(decode([&bytes[..], b"xxx"]).unwrap_err().to_string().contains("longer"));
    }
}
