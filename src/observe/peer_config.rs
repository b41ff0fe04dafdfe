//! What the far end of a connection must be set to: a table for any gateway, and a file for strongSwan.

use ipnet::IpNet;

use super::table::{Style, Table};
use crate::{
    drivers::algorithms::{ike_proposal, ipsec_proposal},
    model::{ConnectionId, DpdAction, IkeVersion, Initiator, Lifetime, Protocol, Tunnel},
};

/// Describes the far end's settings. The text never holds the key.
pub fn peer_config(id: ConnectionId, tunnel: &Tunnel, swanctl_only: bool) -> String {
    if swanctl_only { swanctl(id, tunnel) } else { format!("{}\n{}", table(tunnel), swanctl(id, tunnel)) }
}

fn list(subnets: &[IpNet]) -> String {
    subnets.iter().map(IpNet::to_string).collect::<Vec<_>>().join(", ")
}

fn table(tunnel: &Tunnel) -> String {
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

/// The peer starts to rekey between `rekey_time - rand_time` and `rekey_time`, in seconds.
struct PeerTimers {
    rekey_time: u32,
    rand_time: u32,
    /// The rest of the lifetime, after `rekey_time`.
    over_time: u32,
}

impl PeerTimers {
    /// Our daemons rekey within the last two margins of a lifetime. If the peer did too, both ends would
    /// now and then rekey or reauthenticate at once, which leaves duplicate SAs or drops the tunnel.
    /// So the peer goes first, a whole margin ahead. A margin is at most a sixth of the lifetime.
    fn new(lifetime: Lifetime) -> Self {
        let over_time = 3 * lifetime.margin();
        Self { rekey_time: lifetime.seconds() - over_time, rand_time: lifetime.margin(), over_time }
    }
}

/// An identity holds no quote, backslash or control character, so quoting it is enough.
fn swanctl(id: ConnectionId, tunnel: &Tunnel) -> String {
    let settings = &tunnel.settings;
    let ike = &tunnel.settings.ike;
    let ipsec = &tunnel.settings.ipsec;
    let ike_timers = PeerTimers::new(ike.lifetime);
    let child_timers = PeerTimers::new(ipsec.lifetime);
    let child = |name: String, own: &[IpNet], cloud: &[IpNet]| {
        format!(
            "            {name} {{
                local_ts = {}
                remote_ts = {}
                {}_proposals = {}
                mode = {}
                life_time = {}s
                rekey_time = {}s
                rand_time = {}s
                start_action = {}
            }}
",
            list(own),
            list(cloud),
            if ipsec.protocol == Protocol::Ah { "ah" } else { "esp" },
            ipsec_proposal(ipsec),
            tunnel.encapsulation(),
            ipsec.lifetime.seconds(),
            child_timers.rekey_time,
            child_timers.rand_time,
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
        # These timers make this end rekey before the cloud would, so that the two never do at once.
        rekey_time = {}s
        rand_time = {}s
        over_time = {}s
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
        ike_timers.rekey_time,
        ike_timers.rand_time,
        ike_timers.over_time,
        if settings.dpd.action == DpdAction::Disabled { 0 } else { settings.dpd.interval },
        tunnel.peer_id(),
        tunnel.local_id(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::{connection_id, settings, tunnel};

    #[test]
    fn the_peer_rekeys_well_before_we_do_and_keeps_the_policys_lifetimes() {
        for seconds in [60, 61, 600, 1080, 3600, 86_400, u32::MAX] {
            let lifetime = Lifetime::try_from(seconds).unwrap();
            let peer = PeerTimers::new(lifetime);
            let our_earliest = seconds - 2 * lifetime.margin();
            assert!(peer.rekey_time + 10 <= our_earliest, "{seconds}");
            assert!(peer.rekey_time - peer.rand_time >= seconds / 3, "{seconds}");
            assert_eq!(peer.rekey_time + peer.over_time, seconds);
        }
    }

    #[test]
    fn the_file_gives_each_sa_the_timers_of_its_own_policy() {
        let mut settings = settings(1);
        settings.ipsec.lifetime = Lifetime::try_from(600).unwrap();
        let file = swanctl(connection_id(1), &tunnel(settings));
        let timers: Vec<_> = file.lines().map(str::trim).filter(|line| line.contains("_time = ")).collect();
        assert_eq!(timers[..3], ["rekey_time = 3060s", "rand_time = 180s", "over_time = 540s"]);
        assert_eq!(timers[3..], ["life_time = 600s", "rekey_time = 300s", "rand_time = 100s"]);
    }
}
