//! Fills in a template, whether it is built in or an operator's file.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value, syntax::SyntaxConfig, value::Serde};
use serde_json::{Value as Json, json};

use super::{PeerSettings, functions::Unsupported};
use crate::logging::escape;

const MAX_FILE_BYTES: u64 = 1 << 20;

pub(crate) fn render_file(settings: &PeerSettings, path: &Path) -> Result<String> {
    let name = path.to_string_lossy();
    let text = read(path).with_context(|| format!("cannot read {name}"))?;
    fill(&name, &text, printable_variables(settings)?)
}

fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    // A pipe or a device has no size to ask for.
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 1 MiB");
    let text = str::from_utf8(&bytes).map_err(|error| {
        let breaks = bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        anyhow!("line {} is not UTF-8", breaks + 1)
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// Escapes the tenant's text, so that no template lets it start a line or drive a terminal.
pub(super) fn printable_variables(settings: &PeerSettings) -> Result<Json> {
    fn escape_all(value: &mut Json) {
        match value {
            Json::String(text) => *text = escape(text),
            Json::Array(items) => items.iter_mut().for_each(escape_all),
            Json::Object(fields) => fields.values_mut().for_each(escape_all),
            _ => {}
        }
    }
    let mut variables = serde_json::to_value(settings)?;
    escape_all(&mut variables);
    Ok(variables)
}

pub(super) fn fill(name: &str, text: &str, mut variables: Json) -> Result<String> {
    let mut environment = Environment::new();
    environment.set_syntax(
        SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true).build()?,
    );
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    // A file's extension would otherwise turn on HTML's escapes, which alter identities.
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    let unsupported = Unsupported::default();
    unsupported.add_functions(&mut environment);
    let mut render = |found: &[String]| {
        variables["unsupported_settings"] = json!(found);
        environment
            .render_named_str(name, text, Value::from(Serde(&variables)))
            .with_context(|| format!("cannot render {name}"))
    };
    // The list belongs at the top of the output, but is only complete at its end.
    let first = render(&[])?;
    let found = unsupported.list();
    if found.is_empty() { Ok(first) } else { render(&found) }
}
