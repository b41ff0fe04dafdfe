//! JSON that is safe to print.

use serde::Serialize;

use crate::logging::needs_escape;

/// serde_json leaves DEL, the C1 controls and the marks that reorder text as they are, so they become `\u`
/// escapes here: a parser reads the same value, and a terminal shows it as text.
pub fn pretty(value: &impl Serialize) -> serde_json::Result<String> {
    let mut json = String::new();
    for character in serde_json::to_string_pretty(value)?.chars() {
        // Only the layout has line ends, since serde_json escapes those in strings.
        if character != '\n' && needs_escape(character) {
            json += &format!("\\u{:04x}", u32::from(character));
        } else {
            json.push(character);
        }
    }
    Ok(json + "\n")
}
