//! The far end's settings as a table, for any gateway.

use ipnet::IpNet;

use crate::{
    model::{DpdAction, IkeVersion, Initiator, Protocol, Tunnel},
    observe::table::{Style, Table},
};

fn list(subnets: &[IpNet]) -> String {
    subnets.iter().map(IpNet::to_string).collect::<Vec<_>>().join(", ")
}

pub(super) fn table(tunnel: &Tunnel) -> String {
    let settings = &tunnel.settings;
    let ike = &tunnel.settings.ike;
    let ipsec = &tunnel.settings.ipsec;
    let dpd = &tunnel.settings.dpd;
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
    for (name, value) in &rows {
        table.row([(*name, Style::Plain), (value, Style::Plain)]);
    }
    table.render(false)
}
