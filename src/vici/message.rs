//! What charon sends: a tree of sections, lists and values. It is checked once and then read in place,
//! because building the tree would be a quarter of an idle agent's work.

use std::{borrow::Cow, fmt, iter, str::FromStr};

use bytes::Bytes;

/// charon's own messages nest four deep.
const MAX_DEPTH: usize = 16;

pub(super) const SECTION_START: u8 = 1;
pub(super) const SECTION_END: u8 = 2;
pub(super) const KEY_VALUE: u8 = 3;
pub(super) const LIST_START: u8 = 4;
pub(super) const LIST_ITEM: u8 = 5;
pub(super) const LIST_END: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed VICI message: {0}")]
pub struct Malformed(pub(super) &'static str);

/// Known to be well formed.
pub struct Message(Bytes);

impl Message {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub fn decode(bytes: Bytes) -> Result<Self, Malformed> {
        let mut reader = Reader(&bytes);
        while !reader.0.is_empty() {
            reader.element(0)?;
        }
        Ok(Self(bytes))
    }

    pub fn root(&self) -> Section<'_> {
        Section(&self.0)
    }
}

/// Shows no values: one may be a key.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.root().names()).finish()
    }
}

#[derive(Clone, Copy)]
pub struct Section<'a>(&'a [u8]);

impl<'a> Section<'a> {
    fn elements(self) -> impl Iterator<Item = Element<'a>> {
        let mut reader = Reader(self.0);
        iter::from_fn(move || reader.element(0).ok())
    }

    fn content(self, kind: u8, name: &str) -> Option<&'a [u8]> {
        let found = self.elements().find(|element| element.kind == kind && element.name == name.as_bytes());
        found.map(|element| element.content)
    }

    /// Empty if there is no such value.
    pub fn text(self, name: &str) -> Cow<'a, str> {
        text(self.content(KEY_VALUE, name).unwrap_or_default())
    }

    pub fn parsed<T: FromStr>(self, name: &str) -> Option<T> {
        self.text(name).parse().ok()
    }

    pub fn list(self, name: &str) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
        items(self.content(LIST_START, name).unwrap_or_default())
    }

    pub fn section(self, name: &str) -> Option<Self> {
        self.content(SECTION_START, name).map(Self)
    }

    pub fn sections(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> {
        let sections = self.elements().filter(|element| element.kind == SECTION_START);
        sections.map(|element| (text(element.name), Self(element.content)))
    }

    pub fn names(self) -> impl Iterator<Item = Cow<'a, str>> {
        self.elements().map(|element| text(element.name))
    }
}

/// A section whose elements have been found once, for reading many of them.
pub(crate) struct Fields<'a>(Vec<Element<'a>>);

impl<'a> Fields<'a> {
    pub fn of(section: Section<'a>) -> Self {
        let mut elements = Vec::with_capacity(32);
        elements.extend(section.elements());
        Self(elements)
    }

    fn content(&self, kind: u8, name: &str) -> &'a [u8] {
        let found = self.0.iter().find(|element| element.kind == kind && element.name == name.as_bytes());
        found.map_or(&[], |element| element.content)
    }

    /// Whatever is missing counts as empty.
    pub fn text(&self, name: &str) -> Cow<'a, str> {
        text(self.content(KEY_VALUE, name))
    }

    pub fn parsed<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name).parse().ok()
    }

    pub fn list(&self, name: &str) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
        items(self.content(LIST_START, name))
    }

    pub fn section(&self, name: &str) -> Section<'a> {
        Section(self.content(SECTION_START, name))
    }
}

fn items(list: &[u8]) -> impl Iterator<Item = Cow<'_, str>> {
    let mut reader = Reader(list);
    iter::from_fn(move || reader.item().ok()).map(text)
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

struct Element<'a> {
    kind: u8,
    name: &'a [u8],
    /// Of a list or a section, less the byte that ends it.
    content: &'a [u8],
}

pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        let (taken, rest) = self.0.split_at_checked(count).ok_or(Malformed("it ends early"))?;
        self.0 = rest;
        Ok(taken)
    }

    pub fn byte(&mut self) -> Result<u8, Malformed> {
        Ok(self.take(1)?[0])
    }

    pub fn name(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.byte()?;
        self.take(length.into())
    }

    fn value(&mut self) -> Result<&'a [u8], Malformed> {
        let length = u16::from_be_bytes([self.byte()?, self.byte()?]);
        self.take(length.into())
    }

    fn item(&mut self) -> Result<&'a [u8], Malformed> {
        match self.byte()? {
            LIST_ITEM => self.value(),
            _ => Err(Malformed("a list holds something other than items")),
        }
    }

    fn element(&mut self, depth: usize) -> Result<Element<'a>, Malformed> {
        let kind = self.byte()?;
        let (name, content) = match kind {
            KEY_VALUE => (self.name()?, self.value()?),
            LIST_START => (self.name()?, self.until(LIST_END, Self::item)?),
            SECTION_START if depth == MAX_DEPTH => return Err(Malformed("it nests more than 16 deep")),
            SECTION_START => (self.name()?, self.until(SECTION_END, |reader| reader.element(depth + 1))?),
            _ => return Err(Malformed("an element is unknown or out of place")),
        };
        Ok(Element { kind, name, content })
    }

    fn until<T>(
        &mut self,
        end: u8,
        read: impl Fn(&mut Self) -> Result<T, Malformed>,
    ) -> Result<&'a [u8], Malformed> {
        let start = self.0;
        while self.0.first() != Some(&end) {
            read(self)?;
        }
        let content = &start[..start.len() - self.0.len()];
        self.byte()?;
        Ok(content)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// `a = hi`, and a section `s` with the list `l = [1, 2]`.
    pub const SAMPLE: &[u8] = b"\x03\x01a\x00\x02hi\x01\x01s\x04\x01l\x05\x00\x011\x05\x00\x012\x06\x02";

    fn decode(bytes: &[u8]) -> Result<Message, Malformed> {
        Message::decode(Bytes::copy_from_slice(bytes))
    }

    #[test]
    fn every_element_is_found_by_its_kind_and_name() {
        let message = decode(&[SAMPLE, b"\x03\x01z\x00\x02\x02\xff"].concat()).unwrap();
        let root = message.root();
        assert_eq!(Vec::from_iter(root.names()), ["a", "s", "z"]);
        assert_eq!([root.text("a"), root.text("s"), root.text("z")], ["hi", "", "\x02\u{fffd}"]);
        assert_eq!(Vec::from_iter(root.sections().map(|(name, _)| name)), ["s"]);
        assert_eq!(Vec::from_iter(root.section("s").unwrap().list("l")), ["1", "2"]);
        assert_eq!(root.list("l").count(), 0, "it belongs to the inner section");
        assert_eq!(root.section("s").unwrap().text("z"), "", "it follows the inner section");
        assert!(!format!("{message:?}").contains("hi"));
    }

    #[test]
    fn a_message_cut_inside_an_element_is_refused() {
        let whole: Vec<_> = (0..=SAMPLE.len()).filter(|&cut| decode(&SAMPLE[..cut]).is_ok()).collect();
        assert_eq!(whole, [0, 7, SAMPLE.len()]);
    }

    #[test]
    fn faults_are_refused_by_name() {
        let nested = |depth| [b"\x01\x01s".repeat(depth), b"\x02".repeat(depth)].concat();
        assert!(decode(&nested(16)).is_ok());
        for (bytes, fault) in [
            (&nested(17)[..], "it nests more than 16 deep"),
            (b"\x02", "an element is unknown or out of place"),
            (b"\x04\x01l\x03\x01a\x00\x00\x06", "a list holds something other than items"),
        ] {
            assert_eq!(decode(bytes).unwrap_err(), Malformed(fault));
        }
    }
}
