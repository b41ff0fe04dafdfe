//! oslo.config's INI dialect: bytes in, assignments out.
//!
//! Errors never quote the file, which holds passwords. Unlike oslo.config, this reader skips a
//! byte order mark, and leaves bytes that are not UTF-8 to be refused where a value is used.

/// The most bytes in a file. Neutron's full generated sample is about a tenth of this.
pub const MAX_FILE_BYTES: usize = 1 << 20;
/// The most bytes in a line, or in a value with its continuation lines.
pub const MAX_VALUE_BYTES: usize = 64 << 10;
/// The most bytes in the name of a section.
pub const MAX_SECTION_BYTES: usize = 255;
/// The most assignments in a file.
pub const MAX_ENTRIES: usize = 10_000;

/// One assignment in a file. It has no `Debug`, as it may be a password.
#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    /// The section's name is in lower case, except for `DEFAULT`.
    pub section: String,
    pub key: String,
    /// Continuation lines follow a `\n`. Bytes that are not UTF-8 are U+FFFD.
    pub value: String,
    pub line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {fault}")]
pub struct SyntaxError {
    pub line: usize,
    pub fault: Fault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the file is larger than {MAX_FILE_BYTES} bytes")]
    FileTooLarge,
    #[error("the line or value is longer than {MAX_VALUE_BYTES} bytes")]
    ValueTooLong,
    #[error("the section's name is longer than {MAX_SECTION_BYTES} bytes")]
    SectionTooLong,
    #[error("the file sets more than {MAX_ENTRIES} options")]
    TooManyEntries,
    #[error("the file is encoded as UTF-16 or UTF-32; save it as UTF-8")]
    WideEncoding,
    #[error("the line holds a NUL byte, so the file is damaged or not text")]
    Nul,
    #[error("the line is indented, which continues a value, but no value comes before it; remove the indent")]
    StrayIndent,
    #[error(
        "the line starts with the invisible character U+{0:04X}, such as a non-breaking space; remove it"
    )]
    Invisible(u32),
    #[error("a section header must end with ']'; a comment needs a line of its own")]
    UnclosedHeader,
    #[error("the section has no name")]
    EmptyHeader,
    #[error("expected 'option = value', '[section]' or a comment that starts with '#'")]
    NoSeparator,
    #[error("the option has no name")]
    EmptyKey,
    #[error("an option comes before any section; put a header such as [DEFAULT] above it")]
    NoSection,
}

/// Returns the assignments of a file, in order.
pub fn parse(bytes: &[u8]) -> Result<Vec<Entry>, SyntaxError> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(SyntaxError { line: 1, fault: Fault::FileTooLarge });
    }
    if let [0xff, 0xfe, ..]
    | [0xfe, 0xff, ..]
    | [0, 0, 0xfe, 0xff, ..]
    | [1..=255, 0, 1..=255, 0, ..]
    | [0, 1..=255, 0, 1..=255, ..] = bytes
    {
        return Err(SyntaxError { line: 1, fault: Fault::WideEncoding });
    }
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let mut reader = Reader::default();
    for (line, text) in (1..).zip(text.split(['\n', '\r'])) {
        // Any line may have a byte order mark, since files get joined with `cat`.
        let text = text.trim_start_matches('\u{feff}').trim_end();
        reader.take(text, line).map_err(|fault| SyntaxError { line, fault })?;
    }
    Ok(reader.entries)
}

/// The assignments that can still be made out in a file that may be damaged.
///
/// Each line is read on its own, since an indent is as likely a mistake as a continued value.
pub(super) fn salvage(bytes: &[u8]) -> Vec<Entry> {
    let mut bytes = bytes;
    if bytes.len() > MAX_FILE_BYTES {
        // The line that the limit cuts could hold half of a path.
        let end = bytes[..MAX_FILE_BYTES].iter().rposition(|byte| matches!(byte, b'\n' | b'\r'));
        bytes = &bytes[..end.unwrap_or(0)];
    }
    // Without their NUL bytes, UTF-16 and UTF-32 give their ASCII characters.
    let text = String::from_utf8_lossy(bytes).replace('\0', "").replace("\r\n", "\n");
    let is_noise = |c: char| c.is_whitespace() || is_invisible(c) || c == char::REPLACEMENT_CHARACTER;
    let mut reader = Reader::default();
    for (line, text) in (1..).zip(text.split(['\n', '\r'])) {
        let text = text.trim_start_matches(is_noise).trim_end();
        let is_read = reader.take(text, line).is_ok();
        // The options below a damaged header must not pass for those of the section above it.
        if !is_read && let Some(header) = text.strip_prefix('[') {
            let name = header.split([']', ' ', '\t']).next().unwrap_or_default();
            reader.section = (name.len() <= MAX_SECTION_BYTES).then(|| section_name(name));
        }
    }
    reader.entries
}

/// Whether an editor shows nothing, or a plain space, for a character that is no plain space.
pub(super) fn is_invisible(character: char) -> bool {
    matches!(character, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | '\u{feff}')
        || (character.is_whitespace() || character.is_control()) && !matches!(character, ' ' | '\t' | '\n')
}

#[derive(Default)]
struct Reader {
    entries: Vec<Entry>,
    section: Option<String>,
    value_is_open: bool,
}

impl Reader {
    fn take(&mut self, text: &str, line: usize) -> Result<(), Fault> {
        if text.len() > MAX_VALUE_BYTES {
            return Err(Fault::ValueTooLong);
        }
        if text.contains('\0') {
            return Err(Fault::Nul);
        }
        let was_open = std::mem::take(&mut self.value_is_open);
        match text.chars().next() {
            None | Some('#' | ';') => Ok(()),
            Some(' ' | '\t') if was_open => self.continue_value(text),
            Some(' ' | '\t') => Err(Fault::StrayIndent),
            Some('[') => self.start_section(&text[1..]),
            Some(first) => self
                .assign(text, line)
                .map_err(|fault| if is_invisible(first) { Fault::Invisible(first.into()) } else { fault }),
        }
    }

    fn continue_value(&mut self, text: &str) -> Result<(), Fault> {
        let entry = self.entries.last_mut().ok_or(Fault::StrayIndent)?;
        entry.value.push('\n');
        entry.value.push_str(text.trim_start());
        self.value_is_open = true;
        if entry.value.len() > MAX_VALUE_BYTES { Err(Fault::ValueTooLong) } else { Ok(()) }
    }

    fn start_section(&mut self, rest: &str) -> Result<(), Fault> {
        self.section = Some(match rest.strip_suffix(']').ok_or(Fault::UnclosedHeader)? {
            "" => return Err(Fault::EmptyHeader),
            name if name.len() > MAX_SECTION_BYTES => return Err(Fault::SectionTooLong),
            name => section_name(name),
        });
        Ok(())
    }

    fn assign(&mut self, text: &str, line: usize) -> Result<(), Fault> {
        let (key, value) = text.split_once(['=', ':']).ok_or(Fault::NoSeparator)?;
        let key = key.trim();
        if key.is_empty() {
            return Err(Fault::EmptyKey);
        }
        let section = self.section.clone().ok_or(Fault::NoSection)?;
        if self.entries.len() == MAX_ENTRIES {
            return Err(Fault::TooManyEntries);
        }
        self.entries.push(Entry { section, key: key.into(), value: unquote(value.trim()).into(), line });
        self.value_is_open = true;
        Ok(())
    }
}

/// The section that a header or a group stands for.
pub(super) fn section_name(name: &str) -> String {
    if name == "DEFAULT" { name.into() } else { name.to_lowercase() }
}

fn unquote(value: &str) -> &str {
    match value.as_bytes() {
        // A lone quote both starts and ends the value.
        [b'"' | b'\''] => "",
        [first @ (b'"' | b'\''), .., last] if first == last => &value[1..value.len() - 1],
        _ => value,
    }
}
