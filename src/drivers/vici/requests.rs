//! The `load-shared` and `load-conn` requests for a layout. No I/O.

use super::layout::{Layout, Member};
use crate::{
    config::{DataPath, Workarounds},
    drivers::{algorithms, selection::IkeTimers, spelling::Spelled, state::Definition},
    model::{DpdAction, Identity, IkeVersion, Protocol, Tunnel},
    vici::Request,
};

/// The kernel stops sending when an SA has used up its 2^32 sequence numbers. charon ends the SA a tenth past this.
const REKEY_PACKETS: u32 = 3_600_000_000;
/// With `esp4_offload` the kernel counts up to 64 kB as one packet. IKEv1 would propose this limit to the peer.
const REKEY_BYTES: u64 = 2_000_000_000_000;

/// The type is spelled out and the text sent as hex, so that charon guesses and interprets nothing.
fn identity(identity: &Spelled) -> String {
    match identity {
        Spelled::Typed(Identity::Name(name)) => format!("fqdn:#{}", hex::encode(name)),
        Spelled::Typed(Identity::Email(address)) => format!("email:#{}", hex::encode(address)),
        Spelled::Typed(other) => other.to_string(),
        Spelled::AsSent(text) => text.to_string(),
    }
}

pub fn shared_key(layout: &Layout, name: &str, member: &Member) -> Request {
    let (tunnel, [local, peer]) = (&member.running.tunnel, member.identities());
    // charon accepts any key that either end owns, so a key that our identity owned would let one of the
    // router's peers pose as another. It is named only where the peer's identity has two keys.
    let is_ambiguous = layout.members().any(|(_, other)| {
        other.identities()[1] == peer && other.running.tunnel.settings.psk != tunnel.settings.psk
    });
    let owners = [Some(peer), is_ambiguous.then_some(local)];
    Request::default()
        .with("id", name)
        .with("type", "IKE")
        .with_bytes("data", tunnel.settings.psk.expose())
        .with_list("owners", owners.iter().flatten().map(identity))
}

pub fn connection(layout: &Layout, name: &str, members: &[Member]) -> Request {
    let (tunnel, identities) = (&members[0].running.tunnel, members[0].identities());
    let (ike, IkeTimers { lifetime, dpd, is_shifted, .. }) =
        (&tunnel.settings.ike, members[0].running.timers);
    let workarounds = members[0].running.workarounds;
    let yes = |flag| if flag { "yes" } else { "no" };
    let end = |id| Request::default().with("auth", "psk").with("id", identity(id));

    let namesakes: Vec<_> =
        layout.members().filter(|(peer, m)| *peer != name && m.identities() == identities).collect();
    // These differ from us only in what a responder cannot tell, so it may pick either for any of the children.
    let is_lookalike =
        |other: &Tunnel| other.peer == tunnel.peer && other.settings.ike.version == ike.version;
    let borrowed = namesakes
        .iter()
        .filter(|(_, member)| is_lookalike(&member.running.tunnel))
        .map(|&(_, member)| (member, false));
    let children = members.iter().map(|member| (member, member.is_in_use())).chain(borrowed);
    let children = children.fold(Request::default(), |all, (member, is_own)| {
        add_children(all, member, is_own, layout.has_per_cpu_sas)
    });

    let renewal = lifetime.seconds() - lifetime.margin();
    // IKEv2 rekeys, which loses no packet. IKEv1 can only authenticate again.
    let (version, rekey, reauthenticate) =
        if ike.version == IkeVersion::V1 { (1, 0, renewal) } else { (2, renewal, 0) };
    let has_dpd = dpd.action != DpdAction::Disabled;
    let settings = Request::default()
        .with("version", version)
        .with("aggressive", yes(ike.aggressive))
        .with_list("local_addrs", [tunnel.local])
        .with_list("remote_addrs", [tunnel.peer])
        .with_list("proposals", proposals(algorithms::ike_proposal(ike), workarounds))
        .with("mobike", "no")
        .with("encap", yes(workarounds.force_udp_encapsulation))
        .with("keyingtries", 1)
        // The agent alone ends duplicates. INITIAL_CONTACT goes by identity, and would end a namesake's SA.
        .with(
            "unique",
            if namesakes.is_empty() && members[0].running.sends_initial_contact { "no" } else { "never" },
        )
        .with("rekey_time", rekey)
        .with("reauth_time", reauthenticate)
        .with("over_time", lifetime.margin())
        .with("rand_time", lifetime.margin() - u32::from(is_shifted))
        .with("dpd_delay", if has_dpd { dpd.interval } else { 0 })
        .with("dpd_timeout", if has_dpd && ike.version == IkeVersion::V1 { dpd.timeout } else { 0 })
        .with_section("local", end(&identities[0]))
        .with_section("remote", end(&identities[1]))
        .with_section("children", children);
    Request::default().with_section(name, settings)
}

fn add_children(mut all: Request, member: &Member, is_own: bool, has_per_cpu_sas: bool) -> Request {
    let tunnel = &member.running.tunnel;
    let (ipsec, workarounds) = (&tunnel.settings.ipsec, member.running.workarounds);
    let traffic_initiates = is_own && member.running.has_trap();
    let child = |definition: &Definition, trap: bool| {
        let kind = if ipsec.protocol == Protocol::Ah { "ah_proposals" } else { "esp_proposals" };
        let DataPath { extended_sequence_numbers, hardware_offload, per_cpu_sas } = workarounds.data_path;
        let sequence_numbers = if extended_sequence_numbers { "-esn-noesn" } else { "" };
        let mut child = Request::default()
            .with_list("local_ts", &definition.local)
            .with_list("remote_ts", &definition.remote)
            .with_list(kind, proposals(algorithms::ipsec_proposal(ipsec) + sequence_numbers, workarounds))
            .with("mode", tunnel.encapsulation())
            .with("life_time", ipsec.lifetime.seconds())
            .with("rekey_time", ipsec.lifetime.seconds() - ipsec.lifetime.margin())
            .with("rand_time", ipsec.lifetime.margin())
            .with("rekey_packets", REKEY_PACKETS)
            .with("start_action", if trap { "trap" } else { "none" })
            // Only the agent starts over, or SAs would pile up.
            .with("dpd_action", "clear");
        if tunnel.settings.ike.version == IkeVersion::V2 {
            child = child.with("rekey_bytes", REKEY_BYTES);
        }
        if hardware_offload {
            child = child.with("hw_offload", "auto");
        }
        // The kernel asks for each CPU's SA through the trap.
        if per_cpu_sas && trap && has_per_cpu_sas {
            child = child.with("per_cpu_sas", "yes");
        }
        child
    };
    if let Some(combined) = &member.combined {
        all = all.with_section(&combined.name, child(combined, traffic_initiates));
    }
    for pair in &member.pairs {
        all = all.with_section(&pair.name, child(pair, traffic_initiates && member.combined.is_none()));
    }
    all
}

/// Tunnels of the Python agent may depend on strongSwan's defaults without anyone knowing.
fn proposals(policy: String, workarounds: Workarounds) -> impl Iterator<Item = String> {
    [Some(policy), (!workarounds.strict_proposals).then(|| "default".into())].into_iter().flatten()
}
