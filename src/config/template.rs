//! Splits a value into text and `$name` references, as oslo.config does.

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Piece<'a> {
    Text(&'a str),
    /// A reference is written as `name` or `group.name`.
    Reference(&'a str),
}

pub(super) fn pieces(mut rest: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = rest.split_once('$') {
        if let Some(before) = before.strip_suffix('\\') {
            pieces.extend([Piece::Text(before), Piece::Text("$")]);
            rest = after;
            continue;
        }
        let (piece, after) = after_dollar(after);
        pieces.extend([Piece::Text(before), piece]);
        rest = after;
    }
    pieces.push(Piece::Text(rest));
    pieces
}

fn after_dollar(text: &str) -> (Piece<'_>, &str) {
    if let Some(rest) = text.strip_prefix('$') {
        return (Piece::Text("$"), rest);
    }
    let braced = || {
        let (name, rest) = split_name(text.strip_prefix('{')?)?;
        Some((name, rest.strip_prefix('}')?))
    };
    split_name(text)
        .or_else(braced)
        .map_or((Piece::Text("$"), text), |(name, rest)| (Piece::Reference(name), rest))
}

fn split_name(text: &str) -> Option<(&str, &str)> {
    let ends_name = |c: char| !(c.is_ascii_alphanumeric() || c == '_' || c == '.');
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        .then(|| text.split_at(text.find(ends_name).unwrap_or(text.len())))
}
