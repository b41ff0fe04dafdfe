//! What the far end of a connection must be set to: a table for any gateway, and a file for strongSwan.

use ipnet::IpNet;

use super::table::{Style, Table};
use crate::{
    drivers::strongswan::algorithms::{ike_proposal, ipsec_proposal},
    model::{ConnectionId, DpdAction, IkeVersion, Initiator, Protocol, Tunnel},
};

/// Never holds the key.
pub fn peer_config(id: ConnectionId, tunnel: &Tunnel, swanctl_only: bool) -> String {
    match swanctl_only {
        true => swanctl(id, tunnel),
        false => format!("{}\n{}", table(tunnel), swanctl(id, tunnel)),
    }
}

fn list(subnets: &[IpNet]) -> String {
    subnets.iter().map(IpNet::to_string).collect::<Vec<_>>().join(", ")
}

fn table(tunnel: &Tunnel) -> String {
    let (settings, ike, ipsec, dpd) =
        (&tunnel.settings, &tunnel.settings.ike, &tunnel.settings.ipsec, &tunnel.settings.dpd);
    let mode = match (ike.version, ike.aggressive) {
        (IkeVersion::V2, _) => "IKEv2",
        (IkeVersion::V1, false) => "IKEv1, main mode",
        (IkeVersion::V1, true) => "IKEv1, aggressive mode",
    };
    let transforms = match (ipsec.protocol, ipsec.cipher.aead_tag()) {
        (Protocol::Ah, _) => ipsec.hash.to_string(),
        (_, Some(_)) => ipsec.cipher.to_string(),
        (_, None) => format!("{}, {}", ipsec.cipher, ipsec.hash),
    };
    let probing = match dpd.action {
        DpdAction::Disabled => "off".into(),
        _ => format!("every {} s, dead after {} s", dpd.interval, dpd.timeout),
    };
    let initiates =
        if settings.initiator == Initiator::ResponseOnly { "must: the cloud only responds" } else { "may" };
    let rows = [
        ("Own address", settings.peer.to_string()),
        ("Own identity", tunnel.peer_id().to_string()),
        ("Own subnets", list(settings.subnets.peer())),
        ("Cloud's address", tunnel.local.to_string()),
        ("Cloud's identity", tunnel.local_id().to_string()),
        ("Cloud's subnets", list(settings.subnets.local())),
        ("Authentication", "the connection's pre-shared key, not shown here".into()),
        ("IKE", format!("{mode}, {}, {}, {}, {} s", ike.cipher, ike.hash, ike.group, ike.lifetime.seconds())),
        (
            "IPsec",
            format!(
                "{}, {} mode, {transforms}, PFS {}, {} s",
                ipsec.protocol,
                tunnel.encapsulation(),
                ipsec.group,
                ipsec.lifetime.seconds()
            ),
        ),
        ("Dead peer detection", probing),
        ("Initiates", initiates.into()),
    ];
    let mut table = Table::default();
    table.row([("SETTING", Style::Plain), ("AT THE FAR END", Style::Plain)]);
    rows.iter().for_each(|(name, value)| table.row([(*name, Style::Plain), (value, Style::Plain)]));
    table.render(false)
}

/// An identity holds no quote, backslash or control character, so quoting it is enough.
fn swanctl(id: ConnectionId, tunnel: &Tunnel) -> String {
    let (settings, ike, ipsec) = (&tunnel.settings, &tunnel.settings.ike, &tunnel.settings.ipsec);
    let child = |name: String, own: &[IpNet], cloud: &[IpNet]| {
        format!(
            "            {name} {{
                local_ts = {}
                remote_ts = {}
                {}_proposals = {}
                mode = {}
                life_time = {}s
                rekey_time = {}s
                start_action = {}
            }}
",
            list(own),
            list(cloud),
            if ipsec.protocol == Protocol::Ah { "ah" } else { "esp" },
            ipsec_proposal(ipsec),
            tunnel.encapsulation(),
            ipsec.lifetime.seconds(),
            ipsec.lifetime.seconds() - ipsec.lifetime.margin(),
            if settings.initiator == Initiator::ResponseOnly { "start" } else { "none" },
        )
    };
    let children: String = match ike.version {
        IkeVersion::V2 => child(format!("neutron-{id}"), settings.subnets.peer(), settings.subnets.local()),
        IkeVersion::V1 => {
            let pairs = settings.subnets.pairs().enumerate();
            pairs
                .map(|(number, (cloud, own))| child(format!("neutron-{id}-{number}"), &[own], &[cloud]))
                .collect()
        }
    };
    format!(
        "# For swanctl.conf at the far end. Add the pre-shared key in a section of its own.
connections {{
    neutron-{id} {{
        version = {}
        aggressive = {}
        remote_addrs = {}
        proposals = {}
        rekey_time = {}s
        dpd_delay = {}s
        mobike = no
        local {{
            auth = psk
            id = \"{}\"
        }}
        remote {{
            auth = psk
            id = \"{}\"
        }}
        children {{
{children}        }}
    }}
}}
",
        if ike.version == IkeVersion::V1 { 1 } else { 2 },
        if ike.aggressive { "yes" } else { "no" },
        tunnel.local,
        ike_proposal(ike),
        ike.lifetime.seconds() - ike.lifetime.margin(),
        if settings.dpd.action == DpdAction::Disabled { 0 } else { settings.dpd.interval },
        tunnel.peer_id(),
        tunnel.local_id(),
    )
}
