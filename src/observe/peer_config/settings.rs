//! A connection as its far end sees it. The fields are public: they are the JSON and every template's variables.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    drivers::algorithms::{ike_proposal, ipsec_proposal},
    logging::needs_escape,
    model::{
        self, AesMode, ConnectionId, DhGroup, DpdAction, Encapsulation, Hash, IkeVersion, Initiator,
        Lifetime, Protocol, Tunnel, is_any_peer,
    },
};

/// Every placeholder starts so. An operator's search and replace must not put the key into a tenant's text.
const PLACEHOLDER_PREFIX: &str = "REPLACE_WITH";
const KEY_PLACEHOLDER: &str = "REPLACE_WITH_PRE_SHARED_KEY";
const MAX_LABEL_CHARS: usize = 60;

/// All that the far end needs but the key. Its times are in seconds.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PeerSettings {
    connection_id: ConnectionId,
    /// This is the tenant's text, unchecked.
    name: String,
    /// The name in letters, digits, spaces, `.` and `-`, which any device takes as a description.
    label: String,
    /// A name for the device's objects. It fits the tightest limit, which is FortiOS's 15 characters.
    short_name: String,
    key_placeholder: String,
    /// The far end, which is the device to be configured.
    own: End,
    cloud: End,
    gateway_ip_version: u8,
    subnet_ip_version: u8,
    /// Whether the cloud only responds.
    response_only: bool,
    ike: Ike,
    ipsec: Ipsec,
    dpd: Option<Dpd>,
}

#[derive(Debug, Serialize, Deserialize)]
struct End {
    /// A far end with no fixed address has none.
    address: Option<IpAddr>,
    identity: Identity,
    subnets: Vec<Subnet>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Identity {
    r#type: String,
    value: String,
    /// Whether the value has only the usual characters of its type, none of which is syntax on any device.
    is_plain: bool,
    /// Whether the value is safe to print between quotes in which only a backslash is special.
    is_quotable: bool,
}

#[derive(Debug, Serialize, Deserialize)]
struct Subnet {
    cidr: IpNet,
    address: IpAddr,
    prefix_length: u8,
    netmask: IpAddr,
    hostmask: IpAddr,
}

#[derive(Debug, Serialize, Deserialize)]
struct Ike {
    version: u8,
    aggressive: bool,
    cipher: Cipher,
    /// With a cipher that authenticates by itself, this is only the PRF.
    hash: Hash,
    group: u8,
    #[serde(flatten)]
    timers: Timers,
    strongswan_proposal: String,
}

#[derive(Debug, Serialize, Deserialize)]
struct Ipsec {
    protocol: Protocol,
    mode: Encapsulation,
    /// AH has none.
    cipher: Option<Cipher>,
    /// ESP has none if its cipher authenticates by itself.
    hash: Option<Hash>,
    group: u8,
    #[serde(flatten)]
    timers: Timers,
    strongswan_proposal: String,
}

#[derive(Debug, Serialize, Deserialize)]
struct Cipher {
    name: model::Cipher,
    mode: String,
    key_bits: u16,
    tag_bytes: Option<u8>,
}

/// The far end starts to rekey between `rekey_by - rekey_jitter` and `rekey_by`.
#[derive(Debug, Serialize, Deserialize)]
struct Timers {
    lifetime: u32,
    rekey_by: u32,
    rekey_jitter: u32,
}

#[derive(Debug, Serialize, Deserialize)]
struct Dpd {
    interval: u32,
    timeout: u32,
    /// The number of intervals that cover the timeout, for devices that count probes.
    retries: u32,
}

impl PeerSettings {
    pub(crate) fn new(id: ConnectionId, name: &str, tunnel: &Tunnel) -> Self {
        let model::Settings { ike, ipsec, dpd, subnets, initiator, .. } = &*tunnel.settings;
        let ip_version = |is_ipv6| if is_ipv6 { 6 } else { 4 };
        let is_ah = ipsec.protocol == Protocol::Ah;
        Self {
            connection_id: id,
            name: name.to_owned(),
            label: label(name),
            short_name: format!("os-{}", &id.to_string()[..8]),
            key_placeholder: KEY_PLACEHOLDER.into(),
            own: End::new(tunnel.peer, &tunnel.peer_id(), subnets.peer()),
            cloud: End::new(tunnel.local, &tunnel.local_id(), subnets.local()),
            gateway_ip_version: ip_version(tunnel.local.is_ipv6()),
            subnet_ip_version: ip_version(subnets.is_ipv6()),
            response_only: *initiator == Initiator::ResponseOnly,
            ike: Ike {
                version: if ike.version == IkeVersion::V1 { 1 } else { 2 },
                aggressive: ike.aggressive,
                cipher: Cipher::new(ike.cipher),
                hash: ike.hash,
                group: group_number(ike.group),
                timers: Timers::new(ike.lifetime),
                strongswan_proposal: ike_proposal(ike),
            },
            ipsec: Ipsec {
                protocol: ipsec.protocol,
                mode: tunnel.encapsulation(),
                cipher: (!is_ah).then(|| Cipher::new(ipsec.cipher)),
                hash: (is_ah || ipsec.cipher.aead_tag().is_none()).then_some(ipsec.hash),
                group: group_number(ipsec.group),
                timers: Timers::new(ipsec.lifetime),
                strongswan_proposal: ipsec_proposal(ipsec),
            },
            dpd: (dpd.action != DpdAction::Disabled).then(|| Dpd {
                interval: dpd.interval,
                timeout: dpd.timeout,
                retries: dpd.timeout.div_ceil(dpd.interval.max(1)),
            }),
        }
    }
}

fn label(name: &str) -> String {
    let keep = |c: char| if c.is_ascii_alphanumeric() || matches!(c, ' ' | '.') { c } else { '-' };
    let label: String = name.chars().take(MAX_LABEL_CHARS).map(keep).collect();
    match label.trim_matches([' ', '-']) {
        "" => "OpenStack".into(),
        trimmed => trimmed.into(),
    }
}

fn group_number(group: DhGroup) -> u8 {
    group.as_str().trim_start_matches("group").parse().expect("the API names each group by its number")
}

impl End {
    fn new(address: IpAddr, identity: &model::Identity, subnets: &[IpNet]) -> Self {
        let subnet = |&cidr: &IpNet| Subnet {
            cidr,
            address: cidr.addr(),
            prefix_length: cidr.prefix_len(),
            netmask: cidr.netmask(),
            hostmask: cidr.hostmask(),
        };
        Self {
            address: (!is_any_peer(address)).then_some(address),
            identity: Identity::new(identity),
            subnets: subnets.iter().map(subnet).collect(),
        }
    }
}

impl Identity {
    fn new(identity: &model::Identity) -> Self {
        let is_word = |text: &str, others: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c) || others.contains(c))
        };
        let (r#type, value, is_plain) = match identity {
            model::Identity::Address(address) => ("address", address.to_string(), !is_any_peer(*address)),
            model::Identity::Name(name) => ("name", name.clone(), is_word(name, "")),
            model::Identity::Email(text) => ("email", text.clone(), is_word(text, "@+")),
            model::Identity::DistinguishedName(text) => ("dn", text.clone(), is_word(text, "@=, ")),
        };
        // The model admits no quote and no backslash.
        let is_quotable = !value.contains(needs_escape) && !value.contains(PLACEHOLDER_PREFIX);
        Self { r#type: r#type.into(), value, is_plain: is_plain && is_quotable, is_quotable }
    }
}

impl Cipher {
    fn new(cipher: model::Cipher) -> Self {
        let (mode, key_bits) = match cipher {
            model::Cipher::TripleDes => ("cbc", 192),
            model::Cipher::Aes { bits, mode: AesMode::Cbc } => ("cbc", bits),
            model::Cipher::Aes { bits, mode: AesMode::Ctr } => ("ctr", bits),
            model::Cipher::Aes { bits, mode: AesMode::Ccm(_) } => ("ccm", bits),
            model::Cipher::Aes { bits, mode: AesMode::Gcm(_) } => ("gcm", bits),
        };
        Self { name: cipher, mode: mode.into(), key_bits, tag_bytes: cipher.aead_tag() }
    }
}

impl Timers {
    /// Our daemons rekey within the last two margins of a lifetime. If the peer did too, both ends would
    /// now and then rekey or reauthenticate at once, which leaves duplicate SAs or drops the tunnel.
    /// So the peer goes first, a whole margin ahead. A margin is at most a sixth of the lifetime.
    fn new(lifetime: Lifetime) -> Self {
        let (seconds, margin) = (lifetime.seconds(), lifetime.margin());
        Self { lifetime: seconds, rekey_by: seconds - 3 * margin, rekey_jitter: margin }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peer_rekeys_well_before_we_do_and_keeps_the_policys_lifetimes() {
        for seconds in [60, 61, 600, 1080, 3600, 86_400, u32::MAX] {
            let lifetime = Lifetime::try_from(seconds).unwrap();
            let peer = Timers::new(lifetime);
            let our_earliest = seconds - 2 * lifetime.margin();
            assert!(peer.rekey_by + 10 <= our_earliest, "{seconds}");
            assert!(peer.rekey_by - peer.rekey_jitter >= seconds / 3, "{seconds}");
            assert_eq!(peer.lifetime, seconds);
        }
    }

    #[test]
    fn a_label_is_short_and_holds_no_syntax() {
        let long = "x".repeat(255);
        let table = [
            ("Head office 2.0", "Head office 2.0"),
            ("a\"\nend\\", "a--end"),
            ("東京", "OpenStack"),
            (KEY_PLACEHOLDER, "REPLACE-WITH-PRE-SHARED-KEY"),
            (&long, &long[..60]),
        ];
        for (name, expected) in table {
            assert_eq!(label(name), expected);
        }
    }
}
