//! oslo.messaging's envelope, `{"oslo.version": "2.0", "oslo.message": "<JSON text>"}`, and the
//! limits on what is let in.

use std::io::Read;

use serde::Deserialize;
use serde_json::{Value, json};

/// The largest message, before and after decompression. A connection takes about 1.8 kB of a listing.
pub const MAX_BYTES: usize = 32 << 20;
/// The most levels of arrays and objects in a message. Neutron's replies reach 6.
pub const MAX_DEPTH: usize = 32;

/// Why a message cannot be read. It quotes nothing, since a message can hold keys and tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it is a request larger than 1 MiB")]
    RequestTooLarge,
    #[error("it is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("its compression is neither gzip nor bz2")]
    UnknownCompression,
    #[error("its compressed data is damaged")]
    Damaged,
    #[error("it is not a JSON object in UTF-8")]
    NotJson,
    #[error("its envelope is not version 2.0 with the message as text")]
    Envelope,
    #[error("it lacks the fields of an oslo.messaging {0}")]
    Fields(&'static str),
}

#[derive(Deserialize)]
struct Envelope {
    #[serde(rename = "oslo.version")]
    version: Option<String>,
    #[serde(rename = "oslo.message")]
    message: Option<String>,
}

pub fn seal(message: &Value) -> Vec<u8> {
    json!({"oslo.version": "2.0", "oslo.message": message.to_string()}).to_string().into_bytes()
}

/// Returns the text of the inner message. `compression` is the AMQP header of that name.
pub fn open(body: Vec<u8>, compression: Option<&[u8]>) -> Result<String, Unreadable> {
    if body.len() > MAX_BYTES {
        return Err(Unreadable::TooLarge);
    }
    let body = match compression {
        None => body,
        // Despite its name, kombu's gzip is a zlib stream.
        Some(b"application/x-gzip") => inflate(flate2::bufread::ZlibDecoder::new(&body[..]))?,
        Some(b"application/x-bz2") => inflate(bzip2::bufread::BzDecoder::new(&body[..]))?,
        Some(_) => return Err(Unreadable::UnknownCompression),
    };
    let outer = String::from_utf8(body).map_err(|_| Unreadable::NotJson)?;
    // serde would take an array for a struct.
    check_is_object(&outer)?;
    // It skips other fields without recursion, so only the message needs its depth checked.
    let message = match serde_json::from_str(&outer) {
        Ok(Envelope { version: Some(version), message: Some(inner) }) if version == "2.0" => inner,
        Ok(Envelope { version: Some(_), message: Some(_) }) => return Err(Unreadable::Envelope),
        Ok(_) => outer,
        Err(error) if error.is_data() => return Err(Unreadable::Envelope),
        Err(_) => return Err(Unreadable::NotJson),
    };
    check_is_object(&message)?;
    check_depth(&message)?;
    Ok(message)
}

fn inflate(decoder: impl Read) -> Result<Vec<u8>, Unreadable> {
    let mut plain = Vec::new();
    decoder.take(MAX_BYTES as u64 + 1).read_to_end(&mut plain).map_err(|_| Unreadable::Damaged)?;
    if plain.len() > MAX_BYTES { Err(Unreadable::TooLarge) } else { Ok(plain) }
}

fn check_is_object(json: &str) -> Result<(), Unreadable> {
    if json.trim_start().starts_with('{') { Ok(()) } else { Err(Unreadable::NotJson) }
}

/// serde_json limits nesting only in the parts that it builds.
fn check_depth(json: &str) -> Result<(), Unreadable> {
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match (in_string, byte) {
            (true, b'\\') => {
                bytes.next();
            }
            (_, b'"') => in_string = !in_string,
            (false, b'[' | b'{') if depth == MAX_DEPTH => return Err(Unreadable::TooDeep),
            (false, b'[' | b'{') => depth += 1,
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::{Unreadable::*, *};

    const GZIP: Option<&[u8]> = Some(b"application/x-gzip");

    fn deflate(plain: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn a_message_comes_back_sealed_bare_or_compressed() {
        let message = json!({"text": "\"[{\\é".repeat(40)});
        let text = message.to_string();
        assert_eq!(open(seal(&message), None).unwrap(), text);
        assert_eq!(open(text.clone().into(), None).unwrap(), text);
        assert_eq!(open(deflate(&seal(&message)), GZIP).unwrap(), text);
    }

    #[test]
    fn bad_envelopes_are_refused_with_their_cause() {
        let table: [(&[u8], _, _); _] = [
            (b"", None, NotJson),
            (b"{\"a\": \"\xff\"}", None, NotJson),
            (br#"["2.0", "{}"]"#, None, NotJson),
            (br#"{"oslo.version": "2.0", "oslo.message": "[]"}"#, None, NotJson),
            (br#"{"oslo.version": "2.1", "oslo.message": "{}"}"#, None, Envelope),
            (br#"{"oslo.version": "2.0", "oslo.message": {}}"#, None, Envelope),
            (b"{}", GZIP, Damaged),
            (b"{}", Some(b"application/x-bz2"), Damaged),
            (b"{}", Some(b"application/zstd"), UnknownCompression),
        ];
        for (body, compression, cause) in table {
            assert_eq!(open(body.to_vec(), compression), Err(cause), "{}", body.escape_ascii());
        }
    }

    #[test]
    fn the_nesting_limit_is_exact() {
        let nested = |depth| (1..depth).fold(json!({}), |inner, _| json!({"a": inner}));
        assert!(open(seal(&nested(MAX_DEPTH)), None).is_ok());
        assert_eq!(open(seal(&nested(MAX_DEPTH + 1)), None), Err(TooDeep));
        assert_eq!(open(nested(MAX_DEPTH + 1).to_string().into(), None), Err(TooDeep));
        let junk = ["[".repeat(1 << 20), "]".repeat(1 << 20)].concat();
        let sealed = format!(r#"{{"oslo.version": "2.0", "oslo.message": "{{}}", "junk": {junk}}}"#);
        assert_eq!(open(sealed.into(), None).unwrap(), "{}");
    }

    #[test]
    fn the_size_limit_also_stops_endless_decompression() {
        assert_eq!(open(vec![b' '; MAX_BYTES + 1], None), Err(TooLarge));
        assert_eq!(inflate(std::io::repeat(0)), Err(TooLarge));
    }
}
