//! Renders the operator's templates, or ours where there is none. They are read at each use.

use std::{fs, io, path::Path};

use anyhow::{Context, Result};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value, value::Serde};

use super::files::Files;
use crate::config::TemplatePaths;

pub struct BuiltIn {
    pub conf: &'static str,
    pub secrets: &'static str,
    pub strongswan: &'static str,
}

pub fn render(paths: &TemplatePaths, built_in: &BuiltIn, variables: &serde_json::Value) -> Result<Files> {
    let mut environment = Environment::new();
    // The variables are already safe for these files, and HTML's escapes would alter identities.
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    // As with the Python agent, every name is a path from the root.
    environment.set_loader(|name| match fs::read_to_string(Path::new("/").join(name)) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::new(ErrorKind::InvalidOperation, format!("cannot read {name}: {error}"))),
    });
    let variables = Value::from(Serde(variables));
    let render = |path: &Option<_>, built_in: &str| {
        let rendered = match Option::as_deref(path).map(Path::to_string_lossy) {
            Some(name) => environment
                .get_template(&name)
                .and_then(|template| template.render(variables.clone()))
                .with_context(|| format!("cannot render {name}")),
            None => environment
                .render_str(built_in, variables.clone())
                .context("cannot render a built-in template"),
        };
        rendered.map(|text| text + "\n")
    };
    Ok(Files {
        conf: render(&paths.ipsec_conf, built_in.conf)?,
        secrets: render(&paths.ipsec_secrets, built_in.secrets)?,
        strongswan: render(&paths.strongswan_conf, built_in.strongswan)?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn own(text: Option<&str>) -> Result<String, String> {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("own.html");
        text.inspect(|text| fs::write(&path, text).unwrap());
        let paths = TemplatePaths { ipsec_conf: Some(path), ..TemplatePaths::default() };
        let built_in = BuiltIn { conf: "", secrets: "", strongswan: "" };
        let rendered = render(&paths, &built_in, &json!({"id": "@R&D", "nets": ["10.0.0.0/8"]}));
        rendered.map(|files| files.conf).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn templates_written_for_jinja2_render() {
        let table = [
            ("{{ id }}{{ missing }}", "@R&D\n"),
            ("\u{feff}a\r\n{{ nets[0].split('/')[1] }}\r\n", "a\n8\n"),
            ("{% for n in nets if n.startswith('10.') -%}\n {{ loop.index }}{% endfor %}", "1\n"),
        ];
        for (template, expected) in table {
            assert_eq!(own(Some(template)).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_fault_names_the_file_and_the_line() {
        let table = [
            (None, "does not exist"),
            (Some("\n{% if %}"), "own.html:2"),
            (Some("{{ id|nothing }}"), "unknown filter"),
        ];
        for (template, fault) in table {
            let error = own(template).unwrap_err();
            assert!(error.contains("own.html") && error.contains(fault), "{error}");
        }
    }
}
