//! A copy of some columns of some tables, kept current by `update2` differences. It does no I/O.
//!
//! An update costs in proportion to its own size, not to that of the tables or sets it touches.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ovsdb_client::schema::{ColumnSchema, DatabaseSchema};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::error::Error;

/// What to replicate of one table.
#[derive(Clone, Debug)]
pub struct Interest {
    pub table: &'static str,
    pub columns: &'static [&'static str],
    /// If this is set, only the row with this `name` is replicated.
    pub named: Option<String>,
}

/// Builds the last parameter of `monitor_cond`.
pub fn monitor_requests(interests: &[Interest]) -> Value {
    let request = |interest: &Interest| {
        let conditions: Vec<_> = interest.named.iter().map(|name| json!(["name", "==", name])).collect();
        (interest.table, json!([{"columns": interest.columns, "where": conditions}]))
    };
    interests.iter().map(request).collect()
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Atom {
    Integer(i64),
    Boolean(bool),
    Text(Box<str>),
    Uuid(Uuid),
}

/// A column's value. Its variant, chosen from the schema, decides what a difference means.
#[derive(Clone, Debug, PartialEq)]
enum Datum {
    /// The column holds at most one value. The server leaves out defaults, so `None` also stands for
    /// 0 and "".
    Single(Option<Atom>),
    Set(BTreeSet<Atom>),
    Map(BTreeMap<Atom, Atom>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub uuid: Uuid,
    names: &'static [&'static str],
    values: Vec<Datum>,
}

struct Table {
    blank: Row,
    rows: HashMap<Uuid, Row>,
    by_name: HashMap<String, Uuid>,
}

#[derive(Default)]
pub struct Replica {
    tables: HashMap<&'static str, Table>,
}

/// A table, and the name that a row of it had or has. It is empty if the table has no names.
pub type Change = (&'static str, String);

impl Replica {
    /// Fails if the schema lacks a table or column of interest.
    pub fn new(schema: &DatabaseSchema, interests: &[Interest]) -> Result<Self, Error> {
        let lacks = |what| Error::Missing(format!("{what} in version {} of {}", schema.version, schema.name));
        let mut tables = HashMap::new();
        for &Interest { table, columns: names, .. } in interests {
            let known = &schema.tables.get(table).ok_or_else(|| lacks(format!("table {table}")))?.columns;
            let empty = |&name| {
                known.get(name).map(Datum::empty).ok_or_else(|| lacks(format!("column {table}.{name}")))
            };
            let values = names.iter().map(empty).collect::<Result<_, _>>()?;
            let blank = Row { uuid: Uuid::nil(), names, values };
            tables.insert(table, Table { blank, rows: HashMap::new(), by_name: HashMap::new() });
        }
        Ok(Self { tables })
    }

    /// Applies a `<table-updates2>`. After an error the replica must be fetched anew.
    pub fn apply(&mut self, updates: &Value) -> Result<Vec<Change>, Error> {
        let malformed = |what: &str| Error::Protocol(format!("a malformed update of {what}"));
        let updates = updates.as_object().ok_or_else(|| malformed("the database"))?;
        let mut changes = Vec::new();
        for (&name, table) in &mut self.tables {
            let Some(rows) = updates.get(name) else { continue };
            for (uuid, update) in rows.as_object().ok_or_else(|| malformed(name))? {
                let touched = table.apply(uuid, update).ok_or_else(|| malformed(name))?;
                changes.extend(touched.into_iter().map(|row| (name, row)));
            }
        }
        Ok(changes)
    }

    pub fn rows(&self, table: &str) -> impl Iterator<Item = &Row> {
        self.tables.get(table).into_iter().flat_map(|table| table.rows.values())
    }

    pub fn named(&self, table: &str, name: &str) -> Option<&Row> {
        let table = self.tables.get(table)?;
        table.rows.get(table.by_name.get(name)?)
    }
}

impl Table {
    /// Returns the row's names, before and after.
    fn apply(&mut self, uuid: &str, update: &Value) -> Option<Vec<String>> {
        let uuid = Uuid::try_parse(uuid).ok()?;
        let (kind, columns) = update.as_object()?.iter().next()?;
        let old = self.rows.remove(&uuid);
        let mut names: Vec<_> = old.iter().map(|row| row.text("name").to_owned()).collect();
        // Within one update, a row's successor may have taken the name already.
        if let Some(name) = names.first().filter(|&name| self.by_name.get(name) == Some(&uuid)) {
            self.by_name.remove(name);
        }
        let mut row = match kind.as_str() {
            "initial" | "insert" => Row { uuid, ..self.blank.clone() },
            "modify" => old?,
            "delete" => return Some(names),
            _ => return None,
        };
        row.apply(columns.as_object()?)?;
        names.push(row.text("name").to_owned());
        names.dedup();
        self.by_name.insert(row.text("name").to_owned(), uuid);
        self.rows.insert(uuid, row);
        Some(names)
    }
}

impl Row {
    /// A new row is a difference from the blank one.
    fn apply(&mut self, columns: &Map<String, Value>) -> Option<()> {
        for (name, datum) in self.names.iter().zip(&mut self.values) {
            if let Some(difference) = columns.get(*name) {
                datum.apply(difference)?;
            }
        }
        Some(())
    }

    fn datum(&self, column: &str) -> Option<&Datum> {
        self.values.get(self.names.iter().position(|&name| name == column)?)
    }

    pub fn text(&self, column: &str) -> &str {
        match self.datum(column) {
            Some(Datum::Single(Some(Atom::Text(text)))) => text,
            _ => "",
        }
    }

    pub fn integer(&self, column: &str) -> Option<i64> {
        match self.datum(column)? {
            Datum::Single(Some(Atom::Integer(integer))) => Some(*integer),
            _ => None,
        }
    }

    pub fn refers_to(&self, column: &str, row: &Row) -> bool {
        let reference = Atom::Uuid(row.uuid);
        match self.datum(column) {
            Some(Datum::Single(atom)) => *atom == Some(reference),
            Some(Datum::Set(atoms)) => atoms.contains(&reference),
            _ => false,
        }
    }

    pub fn external_id(&self, key: &str) -> Option<&str> {
        self.entry("external_ids", key)
    }

    pub(crate) fn entry(&self, column: &str, key: &str) -> Option<&str> {
        let Datum::Map(pairs) = self.datum(column)? else { return None };
        // These maps are short, and a lookup would need a copy of the key.
        match pairs.iter().find(|(each, _)| matches!(each, Atom::Text(text) if **text == *key))?.1 {
            Atom::Text(text) => Some(text),
            _ => None,
        }
    }
}

impl Datum {
    fn empty(column: &ColumnSchema) -> Self {
        let kind = &column.r#type;
        if !kind["value"].is_null() {
            Self::Map(BTreeMap::new())
        } else if kind["max"].is_null() || kind["max"] == 1 {
            Self::Single(None)
        } else {
            Self::Set(BTreeSet::new())
        }
    }

    fn apply(&mut self, difference: &Value) -> Option<()> {
        let elements = tagged("set", difference).unwrap_or(std::slice::from_ref(difference));
        match (self, elements) {
            (Self::Single(atom), []) => *atom = None,
            (Self::Single(atom), [new]) => *atom = Some(Atom::parse(new)?),
            (Self::Single(_), _) => return None,
            (Self::Set(atoms), _) => {
                for element in elements {
                    let atom = Atom::parse(element)?;
                    if !atoms.remove(&atom) {
                        atoms.insert(atom);
                    }
                }
            }
            (Self::Map(pairs), _) => {
                for pair in tagged("map", difference)? {
                    // A pair that is already there is being removed.
                    let key = Atom::parse(&pair[0])?;
                    let value = Atom::parse(&pair[1])?;
                    if pairs.remove(&key).as_ref() != Some(&value) {
                        pairs.insert(key, value);
                    }
                }
            }
        }
        Some(())
    }
}

fn tagged<'a>(tag: &str, value: &'a Value) -> Option<&'a [Value]> {
    value[1].as_array().filter(|_| value[0] == tag).map(Vec::as_slice)
}

impl Atom {
    fn parse(value: &Value) -> Option<Self> {
        match value {
            Value::Number(number) => number.as_i64().map(Self::Integer),
            Value::Bool(boolean) => Some(Self::Boolean(*boolean)),
            Value::String(text) => Some(Self::Text(text.as_str().into())),
            _ if value[0] == "uuid" => Uuid::try_parse(value[1].as_str()?).ok().map(Self::Uuid),
            _ => None,
        }
    }
}

/// The mutations that set keys of `external_ids` and leave the others. `insert` never overwrites.
pub fn set_external_ids(pairs: &[(&str, String)]) -> Value {
    let keys: Vec<_> = pairs.iter().map(|(key, _)| key).collect();
    json!([["external_ids", "delete", ["set", keys]], ["external_ids", "insert", ["map", pairs]]])
}

#[cfg(test)]
mod tests {
    use super::*;

    const COLUMNS: &[&str] = &["name", "count", "ofport", "members", "external_ids"];

    fn replicate(table: &'static str, columns: &'static [&'static str]) -> Result<Replica, Error> {
        let schema = json!({"name": "Db", "version": "1.2.3", "tables": {"T": {"columns": {
            "name": {"type": "string"},
            "count": {"type": {"key": "integer"}},
            "ofport": {"type": {"key": "integer", "min": 0, "max": 1}},
            "members": {"type": {"key": "integer", "min": 0, "max": "unlimited"}},
            "external_ids": {"type": {"key": "string", "value": "string", "min": 0, "max": "unlimited"}},
        }}}});
        Replica::new(&serde_json::from_value(schema).unwrap(), &[Interest { table, columns, named: None }])
    }

    fn after(updates: &[Value]) -> Result<Vec<Row>, Error> {
        let mut replica = replicate("T", COLUMNS)?;
        for update in updates {
            replica.apply(&json!({"T": {Uuid::max().to_string(): update}}))?;
        }
        Ok(replica.rows("T").cloned().collect())
    }

    #[test]
    fn a_difference_means_what_the_columns_kind_says() {
        let map = |pairs: &[(&str, &str)]| json!(["map", pairs]);
        for (column, old, difference, new) in [
            ("count", json!(5), json!(0), json!(0)),
            ("ofport", json!(5), json!(-1), json!(-1)),
            ("ofport", json!(5), json!(["set", [6]]), json!(6)),
            ("ofport", json!(5), json!(["set", []]), json!(["set", []])),
            ("members", json!(1), json!(2), json!(["set", [1, 2]])),
            ("members", json!(1), json!(1), json!(["set", []])),
            ("members", json!(["set", [1, 2]]), json!(["set", [2, 3]]), json!(["set", [1, 3]])),
            ("external_ids", map(&[("k", "1")]), map(&[("k", "2")]), map(&[("k", "2")])),
            ("external_ids", map(&[("k", "2")]), map(&[("k", "2")]), map(&[])),
            ("external_ids", map(&[("k", "1")]), map(&[("j", "1")]), map(&[("j", "1"), ("k", "1")])),
        ] {
            let changed =
                after(&[json!({"initial": {column: old}}), json!({"modify": {column: difference}})]);
            let meant = after(&[json!({"insert": {column: new}})]);
            assert_eq!(changed.unwrap(), meant.unwrap(), "{column}: {old} changed by {difference}");
        }
    }

    #[test]
    fn a_name_passes_to_the_new_row_whichever_comes_first() {
        for (old, new) in [(Uuid::nil(), Uuid::max()), (Uuid::max(), Uuid::nil())] {
            let mut replica = replicate("T", COLUMNS).unwrap();
            let insert = json!({"insert": {"name": "a"}});
            replica.apply(&json!({"T": {old.to_string(): insert}})).unwrap();
            replica
                .apply(&json!({"T": {old.to_string(): {"delete": null}, new.to_string(): insert}}))
                .unwrap();
            assert_eq!(replica.named("T", "a").unwrap().uuid, new);
            let changes = replica.apply(&json!({"T": {new.to_string(): {"modify": {"name": "b"}}}})).unwrap();
            assert_eq!(changes, [("T", "a".into()), ("T", "b".into())]);
            assert_eq!(replica.named("T", "a"), None);
        }
    }

    #[test]
    fn a_malformed_update_is_an_error() {
        for update in [
            json!(7),
            json!({"upsert": {}}),
            json!({"modify": {"count": 1}}),
            json!({"insert": {"count": ["set", [1, 2]]}}),
            json!({"insert": {"members": ["uuid", "x"]}}),
            json!({"insert": {"external_ids": ["map", [["k"]]]}}),
        ] {
            assert_eq!(after(&[update]), Err(Error::Protocol("a malformed update of T".into())));
        }
    }

    #[test]
    fn a_schema_that_falls_short_is_named() {
        let fault = |table, columns| replicate(table, columns).err().unwrap().to_string();
        assert_eq!(fault("U", &[]), "the server has no table U in version 1.2.3 of Db");
        assert_eq!(fault("T", &["mac"]), "the server has no column T.mac in version 1.2.3 of Db");
    }
}
