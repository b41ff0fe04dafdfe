//! Reads the result of `get_vpn_services_on_host`.
//!
//! Invalid is not absent: a fault costs only the connections that it touches, and those keep their
//! id and admin state. Only one connection at a time is held as a JSON tree.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use serde_json::{Value, value::RawValue};
use uuid::Uuid;

use super::{
    connection::{self, Inherited},
    schema::text,
};
use crate::model::{
    Connection, ConnectionId, Invalid, Labels, Listing, RouterId, Service, ServiceId, Status,
};

const CONNECTIONS: &str = "ipsec_site_connections";

/// The text fields that stay out of `Labels::extra`.
const TYPED: &[&str] = &[
    "id",
    "name",
    "project_id",
    "status",
    "router_id",
    "external_v4_ip",
    "external_v6_ip",
    "vpnservice_id",
    "peer_address",
    "psk",
    "initiator",
    "dpd_action",
];
/// The text fields of a nested object that stay out of `Labels::extra`.
const TYPED_NESTED: &[&str] = &[
    "status",
    "psk",
    "auth_algorithm",
    "encryption_algorithm",
    "pfs",
    "ike_version",
    "phase1_negotiation_mode",
    "transform_protocol",
    "encapsulation_mode",
];

type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// Every answer repeats all of the host's services, so those whose text has not changed are not read again.
#[derive(Default)]
pub struct Reader {
    /// Services are found by a hash of their text. Its key is secret, so no tenant can find a collision.
    known: HashMap<u64, Listing>,
    hasher: RandomState,
}

impl Reader {
    /// Fails only if the result is no list at all.
    pub fn read(&mut self, result: &str) -> Result<Listing, Invalid> {
        let services: Vec<&RawValue> =
            serde_json::from_str(result).map_err(|_| Invalid("it is not a list".into()))?;
        let mut earlier = std::mem::take(&mut self.known);
        let mut listing = Listing::default();
        for service in services {
            let key = self.hasher.hash_one(service.get());
            let of_service = earlier.remove(&key).unwrap_or_else(|| read_service(service));
            listing.include(&of_service);
            self.known.insert(key, of_service);
        }
        Ok(listing)
    }
}

pub fn read(result: &str) -> Result<Listing, Invalid> {
    Reader::default().read(result)
}

fn read_service(service: &RawValue) -> Listing {
    let mut listing = Listing::default();
    let is_identified = add_service(&mut listing, service).is_some();
    Listing { partial: !is_identified, ..listing }
}

/// Returns `None` if the service or one of its connections cannot be identified.
fn add_service(listing: &mut Listing, service: &RawValue) -> Option<()> {
    let mut fields: Fields = serde_json::from_str(service.get()).ok()?;
    let connections = fields.remove(CONNECTIONS);
    let service = parse_fields(fields);
    let id: ServiceId = text(&service["id"]).parse().ok()?;
    let router_id: RouterId = text(&service["router_id"]).parse().ok()?;
    let inherited = Inherited::read(&service).map_err(|why| Invalid(format!("VPN service: {why}")));

    note_status(&mut listing.statuses, id.0, &service);
    let router = listing.routers.entry(router_id).or_default();
    router.services.insert(id, Service { labels: labels(&service), admin_up: admin_up(&service) });

    let mut all_identified = true;
    for entry in serde_json::from_str::<Vec<&RawValue>>(connections?.get()).ok()? {
        let value = serde_json::from_str(entry.get())
            .unwrap_or_else(|_| parse_fields(serde_json::from_str(entry.get()).unwrap_or_default()));
        let Ok(connection_id) = text(&value["id"]).parse::<ConnectionId>() else {
            all_identified = false;
            continue;
        };
        note_status(&mut listing.statuses, connection_id.0, &value);
        let settings = inherited.clone().and_then(|service| connection::read(&value, service)).map(Arc::new);
        let connection =
            Connection { service: id, labels: labels(&value), admin_up: admin_up(&value), settings };
        router.connections.insert(connection_id, connection);
    }
    all_identified.then_some(())
}

/// Parses each field on its own, because Python can send text that is not Unicode. Such a field
/// becomes `{}`, which fails the schema wherever the field matters.
fn parse_fields(fields: Fields) -> Value {
    let parse = |text: &RawValue| serde_json::from_str(text.get()).unwrap_or_else(|_| serde_json::json!({}));
    fields.into_iter().map(|(key, text)| (key, parse(text))).collect()
}

/// An unreadable state fails the schema, and must not take down what runs.
fn admin_up(object: &Value) -> bool {
    object["admin_state_up"] != false
}

fn note_status(statuses: &mut BTreeMap<Uuid, Status>, id: Uuid, object: &Value) {
    if let Ok(status) = text(&object["status"]).parse() {
        statuses.insert(id, status);
    }
}

fn labels(object: &Value) -> Labels {
    let mut extra: Vec<_> =
        texts(object, TYPED).map(|(key, text)| (key.to_owned(), text.to_owned())).collect();
    for (outer, nested) in object.as_object().into_iter().flatten() {
        let keyed = |(key, text): (&str, &str)| ([outer, key].join("."), text.to_owned());
        extra.extend(texts(nested, TYPED_NESTED).map(keyed));
    }
    Labels {
        project: text(object.get("project_id").unwrap_or(&object["tenant_id"])).to_owned(),
        name: text(&object["name"]).to_owned(),
        extra: Arc::new(extra.into_iter().collect()),
    }
}

fn texts<'a>(object: &'a Value, except: &'a [&str]) -> impl Iterator<Item = (&'a str, &'a str)> {
    let fields = object.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), text(value)));
    fields.filter(|(key, text)| !text.is_empty() && !except.contains(key))
}

#[cfg(test)]
mod tests;
