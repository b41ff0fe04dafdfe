//! What is sent to charon, encoded as it is built.

use std::fmt::Display;

use super::message::{KEY_VALUE, LIST_END, LIST_ITEM, LIST_START, Malformed, SECTION_END, SECTION_START};

/// It has no `Debug`: a value may be a key.
#[derive(Default)]
pub struct Request {
    bytes: Vec<u8>,
    /// Why the first part that could not be encoded failed.
    fault: Option<Malformed>,
}

impl Request {
    pub fn with(self, name: &str, value: impl Display) -> Self {
        self.with_bytes(name, value.to_string().as_bytes())
    }

    pub fn with_bytes(self, name: &str, value: &[u8]) -> Self {
        self.put(&[KEY_VALUE]).put_name(name).put_value(value)
    }

    pub fn with_list(self, name: &str, items: impl IntoIterator<Item = impl Display>) -> Self {
        let put_item = |list: Self, item: String| list.put(&[LIST_ITEM]).put_value(item.as_bytes());
        let list = self.put(&[LIST_START]).put_name(name);
        items.into_iter().map(|item| item.to_string()).fold(list, put_item).put(&[LIST_END])
    }

    pub fn with_section(mut self, name: &str, section: Self) -> Self {
        self.fault = self.fault.or(section.fault);
        self.put(&[SECTION_START]).put_name(name).put(&section.bytes).put(&[SECTION_END])
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The packet lacks the length that frames it.
    pub(super) fn packet(&self, kind: u8, name: &str) -> Result<Vec<u8>, Malformed> {
        let packet = Self::default().put(&[kind]).put_name(name).put(&self.bytes);
        packet.fault.or(self.fault).map_or(Ok(packet.bytes), Err)
    }

    fn put(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend(bytes);
        self
    }

    fn put_name(self, name: &str) -> Self {
        match u8::try_from(name.len()) {
            Ok(length) => self.put(&[length]).put(name.as_bytes()),
            Err(_) => self.fail("a name is longer than 255 bytes"),
        }
    }

    fn put_value(self, value: &[u8]) -> Self {
        match u16::try_from(value.len()) {
            Ok(length) => self.put(&length.to_be_bytes()).put(value),
            Err(_) => self.fail("a value is longer than 65535 bytes"),
        }
    }

    fn fail(self, why: &'static str) -> Self {
        Self { fault: self.fault.or(Some(Malformed(why))), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::message::tests::SAMPLE, *};

    #[test]
    fn every_element_has_its_documented_bytes() {
        let section = Request::default().with_list("l", [1, 2]);
        let request = Request::default().with("a", "hi").with_section("s", section);
        assert_eq!(request.packet(0, "go"), Ok([b"\x00\x02go", SAMPLE].concat()));
    }

    #[test]
    fn limits_are_refused_by_name_at_any_depth() {
        let nest = |inner| Request::default().with_section("s", inner).with("after", 1).packet(0, "go");
        assert!(nest(Request::default().with_bytes(&"n".repeat(255), &[0; 65535])).is_ok());
        for (inner, fault) in [
            (Request::default().with_bytes("a", &[0; 65536]), "a value is longer than 65535 bytes"),
            (Request::default().with_list("l", ["x".repeat(65536)]), "a value is longer than 65535 bytes"),
            (Request::default().with(&"n".repeat(256), 1), "a name is longer than 255 bytes"),
        ] {
            assert_eq!(nest(inner), Err(Malformed(fault)));
        }
    }
}
