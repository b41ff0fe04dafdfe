//! VICI's tree of sections, lists and values, and its encoding.

use std::{borrow::Cow, fmt, str::FromStr};

/// charon's own messages nest four deep.
const MAX_DEPTH: usize = 16;

const SECTION_START: u8 = 1;
const SECTION_END: u8 = 2;
const KEY_VALUE: u8 = 3;
const LIST_START: u8 = 4;
const LIST_ITEM: u8 = 5;
const LIST_END: u8 = 6;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed VICI message: {0}")]
pub struct Malformed(pub(super) &'static str);

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Message(Vec<(String, Value)>);

#[derive(Clone, PartialEq, Eq)]
enum Value {
    Bytes(Vec<u8>),
    List(Vec<Vec<u8>>),
    Section(Message),
}

/// Shows no values: one may be a key.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

impl Message {
    pub fn with(self, name: &str, value: impl fmt::Display) -> Self {
        self.with_bytes(name, value.to_string().as_bytes())
    }

    pub fn with_bytes(mut self, name: &str, value: &[u8]) -> Self {
        self.0.push((name.into(), Value::Bytes(value.into())));
        self
    }

    pub fn with_list(mut self, name: &str, items: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        let items = items.into_iter().map(|item| item.to_string().into_bytes()).collect();
        self.0.push((name.into(), Value::List(items)));
        self
    }

    pub fn with_section(mut self, name: &str, section: Self) -> Self {
        self.0.push((name.into(), Value::Section(section)));
        self
    }

    fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// Empty if there is no such value.
    pub fn text(&self, name: &str) -> Cow<'_, str> {
        match self.get(name) {
            Some(Value::Bytes(bytes)) => String::from_utf8_lossy(bytes),
            _ => Cow::Borrowed(""),
        }
    }

    pub fn parsed<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name).parse().ok()
    }

    pub fn list(&self, name: &str) -> impl Iterator<Item = Cow<'_, str>> + use<'_> {
        let items = match self.get(name) {
            Some(Value::List(items)) => &items[..],
            _ => &[],
        };
        items.iter().map(|item| String::from_utf8_lossy(item))
    }

    pub fn section(&self, name: &str) -> Option<&Self> {
        self.sections().find(|(key, _)| *key == name).map(|(_, section)| section)
    }

    pub fn sections(&self) -> impl Iterator<Item = (&str, &Self)> {
        self.0.iter().filter_map(|(name, value)| match value {
            Value::Section(section) => Some((name.as_str(), section)),
            _ => None,
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    pub fn encode(&self, out: &mut Vec<u8>) -> Result<(), Malformed> {
        for (name, value) in &self.0 {
            match value {
                Value::Bytes(bytes) => {
                    put_name(out, KEY_VALUE, name)?;
                    put_value(out, bytes)?;
                }
                Value::List(items) => {
                    put_name(out, LIST_START, name)?;
                    for item in items {
                        out.push(LIST_ITEM);
                        put_value(out, item)?;
                    }
                    out.push(LIST_END);
                }
                Value::Section(section) => {
                    put_name(out, SECTION_START, name)?;
                    section.encode(out)?;
                    out.push(SECTION_END);
                }
            }
        }
        Ok(())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        Reader(bytes).section(0)
    }
}

pub(super) fn put_name(out: &mut Vec<u8>, kind: u8, name: &str) -> Result<(), Malformed> {
    out.extend([kind, name.len().try_into().map_err(|_| Malformed("a name is longer than 255 bytes"))?]);
    out.extend(name.as_bytes());
    Ok(())
}

fn put_value(out: &mut Vec<u8>, value: &[u8]) -> Result<(), Malformed> {
    let length = u16::try_from(value.len()).map_err(|_| Malformed("a value is longer than 65535 bytes"))?;
    out.extend(length.to_be_bytes());
    out.extend(value);
    Ok(())
}

pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count).ok_or(Malformed("it ends early"))
    }

    pub fn byte(&mut self) -> Result<u8, Malformed> {
        Ok(self.take(1)?[0])
    }

    pub fn name(&mut self) -> Result<String, Malformed> {
        let length = self.byte()?;
        String::from_utf8(self.take(length.into())?.into()).map_err(|_| Malformed("a name is not text"))
    }

    fn value(&mut self) -> Result<Vec<u8>, Malformed> {
        let length = u16::from_be_bytes([self.byte()?, self.byte()?]);
        Ok(self.take(length.into())?.into())
    }

    fn list(&mut self) -> Result<Vec<Vec<u8>>, Malformed> {
        let mut items = Vec::new();
        loop {
            match self.byte()? {
                LIST_ITEM => items.push(self.value()?),
                LIST_END => return Ok(items),
                _ => return Err(Malformed("a list holds something other than items")),
            }
        }
    }

    fn section(&mut self, depth: usize) -> Result<Message, Malformed> {
        let mut entries = Vec::new();
        while depth > 0 || !self.0.is_empty() {
            entries.push(match self.byte()? {
                KEY_VALUE => (self.name()?, Value::Bytes(self.value()?)),
                LIST_START => (self.name()?, Value::List(self.list()?)),
                SECTION_START if depth == MAX_DEPTH => return Err(Malformed("it nests more than 16 deep")),
                SECTION_START => (self.name()?, Value::Section(self.section(depth + 1)?)),
                SECTION_END if depth > 0 => break,
                _ => return Err(Malformed("an element is unknown or out of place")),
            });
        }
        Ok(Message(entries))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENCODED: &[u8] = b"\x03\x01a\x00\x02hi\x01\x01s\x04\x01l\x05\x00\x011\x05\x00\x012\x06\x02";

    fn sample() -> Message {
        Message::default().with("a", "hi").with_section("s", Message::default().with_list("l", [1, 2]))
    }

    #[test]
    fn every_element_has_its_documented_bytes() {
        let mut bytes = Vec::new();
        sample().encode(&mut bytes).unwrap();
        assert_eq!(bytes, ENCODED);
        assert_eq!(Message::decode(ENCODED), Ok(sample()));
        assert!(!format!("{:?}", sample()).contains("hi"));
    }

    #[test]
    fn a_message_cut_inside_an_element_is_refused() {
        let whole: Vec<_> =
            (0..=ENCODED.len()).filter(|&cut| Message::decode(&ENCODED[..cut]).is_ok()).collect();
        assert_eq!(whole, [0, 7, ENCODED.len()]);
    }

    #[test]
    fn limits_are_refused_by_name() {
        let nested = |depth| [b"\x01\x01s".repeat(depth), b"\x02".repeat(depth)].concat();
        assert!(Message::decode(&nested(16)).is_ok());
        assert_eq!(Message::decode(&nested(17)), Err(Malformed("it nests more than 16 deep")));
        let long = Message::default().with_bytes("a", &[0; 65536]);
        assert_eq!(long.encode(&mut Vec::new()), Err(Malformed("a value is longer than 65535 bytes")));
    }
}
