//! The typed value of every known option, and a record of which ones were used.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    path::PathBuf,
    time::Duration,
};

use super::{
    credentials,
    environment::Environment,
    error::{Error, Origin},
    kind::{Kind, Value},
    options::{self, Fallback, RABBIT, Spec},
    resolve::{Resolved, Resolver, convert, mismatch},
    sources::Sources,
};
use crate::{
    api::{Credentials, OPTION_NAMES},
    rpc::{TransportUrl, TransportUrlError},
};

/// The largest time or count. In seconds it is about 68 years, which any clock can still add.
pub(super) const MAX_NUMBER: u32 = i32::MAX as u32;

pub(super) struct Values {
    settings: BTreeMap<(&'static str, &'static str), Setting>,
    /// The titles of the options that were read. Any other option that is set has no effect.
    used: RefCell<BTreeSet<String>>,
    pub credentials: Option<Result<Credentials, String>>,
}

/// One option with its value.
pub(super) struct Setting {
    pub group: &'static str,
    pub spec: &'static Spec,
    pub resolved: Resolved,
}

impl Values {
    /// Checks every known option, used or not, as the Python agent does when it starts.
    pub fn resolve(sources: &Sources, environment: &Environment) -> Result<Self, Error> {
        let mut resolver = Resolver::new(sources, environment);
        let mut settings = BTreeMap::new();
        for (group, spec) in options::all() {
            let resolved = resolver.resolve(group, spec.name)?;
            settings.insert((group, spec.name), Setting { group, spec, resolved });
        }
        let mut used = resolver.referenced;
        let credentials = credentials::of_agent(sources, environment)
            .map(|read| read.map_err(|error| format!("{error:#}")));
        if credentials.is_some() {
            used.extend(OPTION_NAMES.map(|name| options::title(credentials::SECTION, name)));
        }
        Ok(Self { settings, used: RefCell::new(used), credentials })
    }

    /// Reads `transport_url`, and lets its query override the options that it names.
    pub fn apply_transport_url(&mut self) -> Result<TransportUrl, Error> {
        let setting = self.get("DEFAULT", "transport_url");
        let url: TransportUrl = setting.text().parse().map_err(|cause| setting.refuse(cause))?;
        // After a `/` or `?` in a password, the rest of it would pass for the vhost or the query.
        let after_scheme = setting.text().split_once("://").map_or("", |(_, rest)| rest);
        let (brokers, tail) = after_scheme.split_once(['/', '?', '#']).unwrap_or((after_scheme, ""));
        if tail.contains('@') && brokers.rsplit(',').next().is_some_and(|last| !last.contains('@')) {
            return Err(setting.refuse(TransportUrlError::Unescaped));
        }
        let secret = tail.contains('@');
        let origin = Origin::Query(Box::new(setting.resolved.origin.clone()));
        let mut overrides = Vec::new();
        for (name, text) in &url.query {
            let name = options::new_name(RABBIT, name).map_or(name.as_str(), |(_, name)| name);
            let spec = options::find(RABBIT, name).ok_or_else(|| {
                if secret {
                    setting.refuse(TransportUrlError::Unescaped)
                } else {
                    setting.refuse(format!("{name:?} in its query is no option of [{RABBIT}]"))
                }
            })?;
            let refuse =
                |cause| Error::Value { origin: origin.clone(), option: options::title(RABBIT, name), cause };
            let value = convert(spec.kind, text, secret).map_err(refuse)?;
            let resolved = Resolved { value, origin: origin.clone(), secret };
            overrides.push(((RABBIT, spec.name), Setting { group: RABBIT, spec, resolved }));
        }
        self.settings.extend(overrides);
        Ok(url)
    }

    /// Marks the option as used. It must be in the table.
    pub fn get(&self, group: &'static str, name: &'static str) -> &Setting {
        self.used.borrow_mut().insert(options::title(group, name));
        &self.settings[&(group, name)]
    }

    pub fn is_used(&self, title: &str) -> bool {
        self.used.borrow().contains(title)
    }

    /// Lists the settings in the table's order.
    pub fn all(&self) -> impl Iterator<Item = &Setting> {
        options::all().map(|(group, spec)| &self.settings[&(group, spec.name)])
    }
}

impl Setting {
    /// Resolves one option of the table and those that it refers to, whatever is wrong with the others.
    pub fn resolve_alone(
        sources: &Sources,
        environment: &Environment,
        group: &'static str,
        name: &'static str,
    ) -> Result<Self, Error> {
        let spec = options::find(group, name).expect("the option is in the table");
        let resolved = Resolver::new(sources, environment).resolve(group, name)?;
        Ok(Self { group, spec, resolved })
    }

    pub fn title(&self) -> String {
        options::title(self.group, self.spec.name)
    }

    pub fn is_set(&self) -> bool {
        self.resolved.origin != Origin::Default
    }

    pub fn refuse(&self, cause: impl ToString) -> Error {
        Error::Value { origin: self.resolved.origin.clone(), option: self.title(), cause: cause.to_string() }
    }

    pub fn unexpected(&self, expected: &str) -> Error {
        self.unexpected_item(expected, self.text())
    }

    pub fn unexpected_item(&self, expected: &str, item: &str) -> Error {
        self.refuse(mismatch(expected, Kind::Text, item, self.resolved.secret))
    }

    pub fn is_on(&self) -> bool {
        self.resolved.value == Value::Boolean(true)
    }

    /// Returns the value, which is empty if the option is unset.
    pub fn text(&self) -> &str {
        if let Value::Text(text) = &self.resolved.value { text } else { "" }
    }

    pub fn list(&self) -> &[String] {
        if let Value::List(items) = &self.resolved.value { items } else { &[] }
    }

    /// Reads text for a name or a path. It must be one line, as an indented one could hold a password.
    pub fn line(&self) -> Result<&str, Error> {
        match self.text() {
            text if text.contains('\n') => {
                Err(self.refuse("the indented line below it is part of the value; remove the indent"))
            }
            text => Ok(text),
        }
    }

    pub fn required_line(&self) -> Result<&str, Error> {
        Some(self.line()?).filter(|text| !text.is_empty()).ok_or_else(|| self.refuse("it must not be empty"))
    }

    /// Returns an absolute path, since the IPsec daemons have another working directory.
    pub fn required_path(&self) -> Result<PathBuf, Error> {
        std::path::absolute(self.required_line()?).map_err(|cause| self.refuse(cause))
    }

    /// Returns `None` if the option is unset or empty.
    pub fn path(&self) -> Result<Option<PathBuf>, Error> {
        (!self.text().is_empty()).then(|| self.required_path()).transpose()
    }

    /// A number that was left empty has its default.
    fn number(&self) -> Option<Value> {
        match (&self.resolved.value, self.spec.default) {
            (Value::Unset, Fallback::Text(text)) => self.spec.kind.parse(text),
            (value, _) => Some(value.clone()),
        }
    }

    pub fn float(&self) -> f64 {
        if let Some(Value::Float(number)) = self.number() { number } else { 0.0 }
    }

    pub fn integer(&self) -> i64 {
        if let Some(Value::Integer(number)) = self.number() { number } else { 0 }
    }

    /// Reads a number whose useful range is narrower than oslo.config's.
    pub fn within<T>(&self, range: RangeInclusive<T>) -> Result<T, Error>
    where
        T: TryFrom<i64> + PartialOrd + std::fmt::Display,
    {
        let number = self.integer();
        let min = range.start();
        let max = range.end();
        let fitting = T::try_from(number).ok().filter(|number| range.contains(number));
        fitting.ok_or_else(|| {
            self.refuse(format!("expected a whole number from {min} to {max}, but found {number}"))
        })
    }

    /// Reads a time of at least one second.
    pub fn seconds(&self) -> Result<Duration, Error> {
        Ok(Duration::from_secs(self.within(1..=MAX_NUMBER)?.into()))
    }

    pub fn seconds_or_zero(&self) -> Result<Duration, Error> {
        Ok(Duration::from_secs(self.within(0..=MAX_NUMBER)?.into()))
    }

    /// Reads a time that 0 turns off.
    pub fn optional_seconds(&self) -> Result<Option<Duration>, Error> {
        let time = self.seconds_or_zero()?;
        Ok((!time.is_zero()).then_some(time))
    }
}
