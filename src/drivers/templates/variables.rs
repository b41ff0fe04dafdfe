//! The variables that templates get: the Python agent's, and ours under `agent`. No I/O.

use base64::{Engine, engine::general_purpose::STANDARD};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::Templates;
use crate::{
    drivers::{
        algorithms::MAX_PAIRS,
        selection::{IkeTimers, Running, Selection, patience},
        spelling::Spelled,
    },
    model::{Cipher, ConnectionId, DhGroup, Hash, IkePolicy, IkeVersion, IpsecPolicy, Job, Labels, Psk},
};

/// The API's values in a daemon's words.
pub struct Dialect {
    pub ike_version: fn(IkeVersion) -> &'static str,
    pub cipher: fn(Cipher) -> String,
    pub hash: fn(Hash) -> &'static str,
    pub group: fn(DhGroup) -> &'static str,
    pub ike_proposal: fn(&IkePolicy) -> String,
    pub ipsec_proposal: fn(&IpsecPolicy) -> String,
    /// An identity is one token of both `ipsec.conf` and `ipsec.secrets`.
    pub identity: fn(&Spelled) -> String,
}

pub fn variables(job: &Job, selection: &Selection, templates: &Templates) -> Value {
    let Templates { dialect, options, version, can_limit_packets, .. } = templates;
    let connections: Vec<_> =
        selection.running.iter().map(|(&id, running)| connection(job, id, running, dialect)).collect();
    let settings = || selection.tunnels().map(|(_, tunnel)| &tunnel.settings);
    let external = settings().next().map(|settings| settings.external);
    let mut service = json!({
        "router_id": job.id,
        "admin_state_up": true,
        "external_v4_ip": external.and_then(|external| external.v4),
        "external_v6_ip": external.and_then(|external| external.v6),
        "ipsec_site_connections": connections,
    });
    // The Python agent runs one service for each router. The first stands for all.
    if let Some((id, first)) = job.router.services.iter().find(|(_, service)| service.admin_up) {
        service["id"] = json!(id);
        add_labels(&mut service, &first.labels);
    }
    let subnets =
        settings().flat_map(|settings| [settings.subnets.local(), settings.subnets.peer()].concat());
    let mut private: Vec<_> = subnets.map(|subnet| format!("%v{}:{subnet}", family(subnet))).collect();
    private.sort();
    json!({
        "vpnservice": service,
        "state_path": options.state_path.to_string_lossy(),
        "virtual_privates": private.join(","),
        "agent": {
            "version": version,
            "can_limit_packets": can_limit_packets,
            "strict_proposals": options.strict_proposals,
            "split_narrowed_selectors": options.split_narrowed_selectors,
            "force_udp_encapsulation": options.force_udp_encapsulation,
            "initial_contact": selection.running.values().all(|running| running.sends_initial_contact),
            "detailed_logging": options.detailed_logging,
        },
    })
}

fn connection(job: &Job, id: ConnectionId, running: &Running, dialect: &Dialect) -> Value {
    let (tunnel, settings) = (&running.tunnel, &running.tunnel.settings);
    let (ike, ipsec, subnets) = (&settings.ike, &settings.ipsec, &settings.subnets);
    let IkeTimers { lifetime, dpd, margin, is_shifted } = running.timers;
    let [local_id, peer_id] = running.identities(running.spelling).each_ref().map(dialect.identity);
    let pairs: Vec<_> = subnets.pairs().take_while(|_| subnets.pair_count() <= MAX_PAIRS).collect();
    let mut connection = json!({
        "id": id,
        "admin_state_up": true,
        "external_ip": tunnel.local,
        // The daemon's /etc has no resolver, and a lookup would block it.
        "peer_address": tunnel.peer,
        "local_id": local_id,
        "peer_id": peer_id,
        "psk": encoded(&settings.psk),
        "local_cidrs": subnets.local(),
        "peer_cidrs": subnets.peer(),
        "local_ip_vers": family(subnets.local()[0]),
        "initiator": if tunnel.initiates() { "start" } else { "add" },
        "mtu": settings.mtu,
        "dpd_action": settings.dpd.action,
        "dpd_interval": dpd.interval,
        "dpd_timeout": dpd.timeout,
        "ikepolicy": {
            "name": "",
            "description": "",
            "ike_version": (dialect.ike_version)(ike.version),
            "phase1_negotiation_mode": if ike.aggressive { "aggressive" } else { "main" },
            "encryption_algorithm": (dialect.cipher)(ike.cipher),
            "auth_algorithm": (dialect.hash)(ike.hash),
            "pfs": (dialect.group)(ike.group),
            "lifetime_value": lifetime.seconds(),
        },
        "ipsecpolicy": {
            "name": "",
            "description": "",
            "transform_protocol": ipsec.protocol,
            "encapsulation_mode": tunnel.encapsulation(),
            "encryption_algorithm": (dialect.cipher)(ipsec.cipher),
            "auth_algorithm": (dialect.hash)(ipsec.hash),
            "pfs": (dialect.group)(ipsec.group),
            "lifetime_value": ipsec.lifetime.seconds(),
        },
        "agent": {
            "ike_version": ike.version,
            "ike_proposal": (dialect.ike_proposal)(ike),
            "ipsec_proposal": (dialect.ipsec_proposal)(ipsec),
            "margin": margin - u32::from(is_shifted),
            "trap": running.has_trap(),
            "patience": patience(dpd),
            "pairs": pairs,
            "strict_proposals": running.workarounds.strict_proposals,
            "split_narrowed_selectors": running.workarounds.split_narrowed_selectors,
            "force_udp_encapsulation": running.workarounds.force_udp_encapsulation,
            "extended_sequence_numbers": running.workarounds.data_path.extended_sequence_numbers,
            "hardware_offload": running.workarounds.data_path.hardware_offload,
        },
    });
    if let Some(known) = job.router.connections.get(&id) {
        connection["vpnservice_id"] = json!(known.service);
        add_labels(&mut connection, &known.labels);
    }
    connection
}

pub fn encoded(psk: &Psk) -> String {
    format!("0s{}", STANDARD.encode(psk.expose()))
}

fn family(subnet: IpNet) -> u8 {
    if subnet.addr().is_ipv4() { 4 } else { 6 }
}

/// A label never replaces a checked value.
fn add_labels(object: &mut Value, labels: &Labels) {
    object["description"] = json!("");
    let own = [("name", &labels.name), ("project_id", &labels.project), ("tenant_id", &labels.project)];
    for (path, text) in own.into_iter().chain(labels.extra.iter().map(|(path, text)| (path.as_str(), text))) {
        let slot = path.split('.').try_fold(&mut *object, |outer, key| {
            (outer.is_object() || outer.is_null()).then(|| &mut outer[key])
        });
        if let Some(slot) = slot.filter(|slot| slot.is_null() || **slot == "") {
            *slot = json!(without_syntax(text));
        }
    }
}

/// A template may put a tenant's text anywhere, even into the shell command of `leftupdown`.
fn without_syntax(text: &str) -> String {
    text.replace(|c: char| !c.is_alphanumeric() && !" ._-:/@,+".contains(c), "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_stay_text_and_replace_nothing() {
        let extra = [
            ("description", "Büro 1\n\tleftupdown=\"$(id)\" #"),
            ("ikepolicy.name", "gold"),
            ("subnet.cidr", "10.1.0.0/24"),
            ("mtu", "9"),
            ("mtu.inner", "9"),
        ];
        let extra = std::sync::Arc::new(extra.map(|(path, text)| (path.to_owned(), text.to_owned())).into());
        let mut object = json!({"mtu": 1500, "ikepolicy": {"name": ""}});
        add_labels(&mut object, &Labels { project: "p".into(), name: "a;b".into(), extra });
        let expected = json!({
            "mtu": 1500, "ikepolicy": {"name": "gold"}, "subnet": {"cidr": "10.1.0.0/24"}, "name": "a_b",
            "project_id": "p", "tenant_id": "p", "description": "Büro 1__leftupdown____id__ _",
        });
        assert_eq!(object, expected);
    }
}
