//! The functions with which a template puts a setting in its device's words, or records that it cannot.

use std::sync::Arc;

use minijinja::{Environment, Error, Value, value::ValueKind};
use parking_lot::Mutex;

/// This stands in the place of the setting, so that the line never holds another value.
const MARK: &str = "UNSUPPORTED";

/// The settings that a template has found its device unable to do, in order and without repeats.
#[derive(Clone, Default)]
pub(super) struct Unsupported(Arc<Mutex<Vec<String>>>);

impl Unsupported {
    pub(super) fn list(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    pub(super) fn add_functions(&self, environment: &mut Environment) {
        let this = self.clone();
        environment.add_function("unsupported", move |setting: String| this.record(setting));
        let this = self.clone();
        environment.add_function("choose", move |setting: &str, value: Value, known: Value| {
            this.choose(setting, value, &known)
        });
        let this = self.clone();
        environment.add_function("within", move |setting: &str, value: i64, least: i64, most: i64| {
            this.within(setting, value, least, most)
        });
        let this = self.clone();
        environment.add_function("spell", move |setting: &str, identity: Value, patterns: Value| {
            this.spell(setting, &identity, &patterns)
        });
        environment.add_filter("hex", |text: String| hex::encode(text));
    }

    fn record(&self, setting: String) -> Value {
        let mut list = self.0.lock();
        if !list.contains(&setting) {
            list.push(setting);
        }
        MARK.into()
    }

    /// `known` lists the device's values, or maps each to the device's word for it.
    fn choose(&self, setting: &str, value: Value, known: &Value) -> Result<Value, Error> {
        if !known.try_iter()?.any(|each| each == value) {
            return Ok(self.record(format!("{setting} {value}")));
        }
        if known.kind() == ValueKind::Map { known.get_item(&value) } else { Ok(value) }
    }

    /// Each end keeps its own timers, so the nearest value still gives a working tunnel.
    fn within(&self, setting: &str, value: i64, least: i64, most: i64) -> i64 {
        let nearest = value.min(most).max(least);
        if nearest != value {
            self.record(format!("{setting} {value}. The range is {least} to {most}, so {nearest} is set"));
        }
        nearest
    }

    /// The record leaves out the identity, because some devices act on characters even in a comment.
    fn spell(&self, setting: &str, identity: &Value, patterns: &Value) -> Result<Value, Error> {
        let kind = identity.get_attr("type")?;
        let pattern = patterns.get_item(&kind)?;
        Ok(match pattern.as_str() {
            None => self.record(format!("{setting} of the type {kind}")),
            Some(_) if !identity.get_attr("is_plain")?.is_true() => {
                self.record(format!("{setting}, whose text is not safe to write for this device"))
            }
            Some(pattern) => pattern.replace("{}", &identity.get_attr("value")?.to_string()).into(),
        })
    }
}
