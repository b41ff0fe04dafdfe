//! The compiled-in schemas of Neutron's replies, and access to values that have passed them.
//!
//! A schema checks the shape; the model's types check the words and ranges.

use std::{str::FromStr, sync::LazyLock};

use jsonschema::Validator;
use serde_json::Value;

use crate::model::Invalid;

pub struct Schema(LazyLock<Validator>);

macro_rules! schema {
    ($name:literal) => {
        Schema(LazyLock::new(|| compile(include_str!(concat!("../../schemas/rpc/", $name, ".json")))))
    };
}

pub static SERVICE: Schema = schema!("service");
pub static CONNECTION: Schema = schema!("connection");
pub static TRANSIT: Schema = schema!("transit");
pub static SUBNET: Schema = schema!("subnet");

fn compile(text: &str) -> Validator {
    let schema = serde_json::from_str(text).expect("a compiled-in schema is JSON");
    jsonschema::draft7::new(&schema).expect("a compiled-in schema is valid")
}

impl Schema {
    pub fn check(&self, value: &Value) -> Result<(), Invalid> {
        // Unmasked, the error would print the value, which can hold a key.
        self.0.validate(value).map_err(|error| match error.instance_path().as_str() {
            "" => Invalid(error.masked().to_string()),
            path => Invalid(format!("{}: {}", path.trim_start_matches('/'), error.masked())),
        })
    }

    pub fn read(&self, json: &str) -> Result<Value, Invalid> {
        let value = serde_json::from_str(json).map_err(|_| Invalid("it is not valid JSON".into()))?;
        self.check(&value).map(|()| value)
    }
}

/// Returns the text, which is empty if the value is absent or null.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Reads a number, and saturates it, since the API has no upper bounds.
pub fn number(value: &Value) -> Option<u32> {
    value.as_f64().map(|number| number as u32)
}

/// Parses a value such as an address or a subnet, whose own errors do not say what was wrong.
pub fn parse<T: FromStr>(what: &str, value: &Value) -> Result<T, Invalid> {
    text(value).parse().map_err(|_| Invalid::value(what, text(value)))
}

/// Returns `None` if the value is absent, null or empty.
pub fn parse_optional<T: FromStr>(what: &str, value: &Value) -> Result<Option<T>, Invalid> {
    (!text(value).is_empty()).then(|| parse(what, value)).transpose()
}
