//! Gives an option its value: picks the source that wins, expands `$name` and checks the type.

use std::collections::{BTreeSet, HashMap};

use super::{
    environment::Environment,
    error::{Error, Origin},
    ini,
    kind::{self, Kind, Value},
    options::{self, Fallback, Spec},
    sources::{Assignment, Sources},
    template::{self, Piece},
};

/// The longest chain of `$name` references.
const MAX_DEPTH: usize = 16;

#[derive(Clone)]
pub(super) struct Resolved {
    pub value: Value,
    pub origin: Origin,
    /// Whether the value may hold a password, its own or one that it refers to.
    pub secret: bool,
}

pub(super) struct Resolver<'a> {
    sources: &'a Sources,
    environment: &'a Environment,
    /// This cache keeps the work linear when values refer to each other many times.
    done: HashMap<(String, String), Resolved>,
    under_way: Vec<(String, String)>,
    /// The titles of the options that some `$name` stood for.
    pub referenced: BTreeSet<String>,
}

impl<'a> Resolver<'a> {
    pub fn new(sources: &'a Sources, environment: &'a Environment) -> Self {
        Self {
            sources,
            environment,
            done: HashMap::new(),
            under_way: Vec::new(),
            referenced: BTreeSet::new(),
        }
    }

    /// An option outside our table is text, since other values may refer to it.
    pub fn resolve(&mut self, group: &str, name: &str) -> Result<Resolved, Error> {
        let key = (group.to_owned(), name.to_owned());
        if let Some(resolved) = self.done.get(&key) {
            return Ok(resolved.clone());
        }
        let spec = options::find(group, name);
        let kind = spec.map_or(Kind::Text, |spec| spec.kind);
        let mut resolved = Resolved { value: Value::Unset, origin: Origin::Default, secret: false };
        self.under_way.push(key.clone());
        for Assignment { text, origin } in self.deciding_assignments(group, name, spec) {
            let fail =
                |cause| Error::Value { origin: origin.clone(), option: options::title(group, name), cause };
            resolved.secret |= is_secret(name, spec);
            let text = self.expand(group, &text, &mut resolved.secret, &fail)?;
            resolved.value = match (resolved.value, convert(kind, &text, resolved.secret).map_err(fail)?) {
                (Value::List(mut earlier), Value::List(more)) => {
                    earlier.extend(more);
                    Value::List(earlier)
                }
                (_, value) => value,
            };
            resolved.origin = origin;
        }
        self.under_way.pop();
        self.done.insert(key, resolved.clone());
        Ok(resolved)
    }

    /// Returns the assignment that counts, or all of them for a repeated option.
    fn deciding_assignments(&self, group: &str, name: &str, spec: Option<&Spec>) -> Vec<Assignment> {
        let mut given = self.sources.assignments(&ini::section_name(group), name);
        let variable = format!("OS_{group}__{name}").to_uppercase();
        // oslo.config lets a flag beat the environment only while no file sets the option.
        let only_flags = !given.is_empty() && given.iter().all(|one| matches!(one.origin, Origin::Flag(_)));
        if let Some(text) = self.environment.variables.get(&variable).filter(|_| !only_flags) {
            return vec![Assignment { text: text.clone(), origin: Origin::Variable(variable) }];
        }
        if given.is_empty() {
            let text = match spec.map_or(Fallback::Unset, |spec| spec.default) {
                Fallback::Unset => return given,
                Fallback::Text(text) => text.into(),
                Fallback::HostName => self.environment.host_name.replace('$', "$$"),
                Fallback::Program => self.environment.program.replace('$', "$$"),
            };
            return vec![Assignment { text, origin: Origin::Default }];
        }
        if spec.is_some_and(|spec| spec.kind == Kind::Repeated) {
            given
        } else {
            given.split_off(given.len() - 1)
        }
    }

    fn expand(
        &mut self,
        group: &str,
        text: &str,
        secret: &mut bool,
        fail: &dyn Fn(String) -> Error,
    ) -> Result<String, Error> {
        // What follows a `$` in a password, or in a line that was indented by mistake, is not quoted.
        let quotable = !*secret && !text.contains(['\n', '@']);
        let mut expanded = String::new();
        for piece in template::pieces(text) {
            match piece {
                Piece::Text(text) => expanded.push_str(text),
                Piece::Reference(reference) => {
                    let Some(key) = self.target(group, reference) else {
                        return Err(fail(unknown_reference(quotable.then_some(reference))));
                    };
                    if self.under_way.contains(&key) {
                        return Err(fail("its $ references lead back to it".into()));
                    }
                    if self.under_way.len() > MAX_DEPTH {
                        return Err(fail(format!("$ references are nested more than {MAX_DEPTH} deep")));
                    }
                    let target = self.resolve(&key.0, &key.1)?;
                    self.referenced.insert(options::title(&key.0, &key.1));
                    *secret |= target.secret;
                    expanded.push_str(&target.value.to_string());
                }
            }
            if expanded.len() > ini::MAX_VALUE_BYTES {
                return Err(fail(format!("it expands to more than {} bytes", ini::MAX_VALUE_BYTES)));
            }
        }
        Ok(expanded)
    }

    /// The option that a reference in `group` names: one of ours, or any other that is set.
    fn target(&self, group: &str, reference: &str) -> Option<(String, String)> {
        let (groups, name) = match reference.split_once('.') {
            Some(("DEFAULT", _)) => return None,
            Some((group, name)) => (vec![group], name),
            None => (vec![group, "DEFAULT"], reference),
        };
        let exists = |group: &&str| {
            options::find(group, name).is_some() || !self.deciding_assignments(group, name, None).is_empty()
        };
        groups.into_iter().find(exists).map(|group| (group.into(), name.into()))
    }
}

fn is_secret(name: &str, spec: Option<&Spec>) -> bool {
    let sounds_secret =
        || ["pass", "secret", "token", "key", "url", "connection"].iter().any(|w| name.contains(w));
    spec.map_or_else(sounds_secret, |spec| spec.secret)
}

fn unknown_reference(reference: Option<&str>) -> String {
    match reference {
        None => {
            "a $ in it starts the name of an option that does not exist; write $$ for a dollar sign".into()
        }
        Some(name) if name.contains('.') => format!(
            "${name} names no option; write $$ for a dollar sign, and ${{name}} to end a name before a dot"
        ),
        Some(name) => format!("${name} names no option; write $$ for a dollar sign"),
    }
}

/// Reads `text` as `kind`, or says why it is not one.
pub(super) fn convert(kind: Kind, text: &str, secret: bool) -> Result<Value, String> {
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err("the value is not UTF-8; save the file as UTF-8".into());
    }
    kind.parse(text).ok_or_else(|| mismatch(&kind.to_string(), kind, text, secret))
}

/// Says what was expected, what was found unless it may be a password, and the likely mistake.
pub(super) fn mismatch(expected: &str, kind: Kind, text: &str, secret: bool) -> String {
    let first_line = text.lines().next().unwrap_or_default();
    let found = if secret || first_line.contains('@') {
        String::new()
    } else {
        format!(", but found {:?}", first_line.chars().take(200).collect::<String>())
    };
    let mistake = kind::likely_mistake(kind, text).map(|mistake| format!(": {mistake}")).unwrap_or_default();
    format!("expected {expected}{found}{mistake}")
}
