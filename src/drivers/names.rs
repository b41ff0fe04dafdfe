//! Names that end in a digest of the settings behind them. No I/O.
//!
//! Running daemons and their records hold these. A change to what they digest renegotiates every tunnel on upgrade.

use ipnet::IpNet;
use sha2::{Digest, Sha256};

use super::algorithms;
use crate::model::{ConnectionId, DpdAction, IkeVersion, Tunnel};

pub const IKE_PREFIX: &str = "ike_";
const DIGEST_BYTES: usize = 8;

/// Returns the names of the connection's IKE SA and of its child SA.
pub fn of(salt: &str, id: ConnectionId, tunnel: &Tunnel) -> (String, String) {
    let (ike_name, subnets, ipsec) =
        (ike_name(salt, tunnel), &tunnel.settings.subnets, &tunnel.settings.ipsec);
    let list = |side: &[IpNet]| side.iter().map(IpNet::to_string).collect::<Vec<_>>().join(",");
    let proposal = algorithms::ipsec_proposal(ipsec);
    let policy =
        format!("{} {} {proposal} {}", ipsec.protocol, ipsec.encapsulation, ipsec.lifetime.seconds());
    let text = format!("{ike_name}\n{}\n{}\n{policy}", list(subnets.local()), list(subnets.peer()));
    (ike_name, format!("{id}_{}", salted_digest(salt, &text, b"")))
}

/// The kernel keeps the connection's `kernel_digest` under this key, so that an inherited SA's settings are known.
pub fn kernel_key(id: ConnectionId) -> u32 {
    first_bits(&id.to_string())
}

/// This covers what a child's name covers. The id is the salt, because the daemon's record may be lost.
pub fn kernel_digest(id: ConnectionId, tunnel: &Tunnel) -> u32 {
    first_bits(&of(&id.to_string(), id, tunnel).1)
}

fn first_bits(text: &str) -> u32 {
    let sum = Sha256::digest(text);
    u32::from_be_bytes([sum[0], sum[1], sum[2], sum[3]])
}

fn ike_name(salt: &str, tunnel: &Tunnel) -> String {
    let (settings, ike) = (&tunnel.settings, &tunnel.settings.ike);
    let (interval, timeout) = match (settings.dpd.action, ike.version) {
        (DpdAction::Disabled, _) => (0, 0),
        (_, IkeVersion::V1) => (settings.dpd.interval, settings.dpd.timeout),
        (_, IkeVersion::V2) => (settings.dpd.interval, 0),
    };
    let ends = format!("{}\n{}\n{}\n{}", tunnel.local, settings.peer, tunnel.local_id(), tunnel.peer_id());
    let proposal = algorithms::ike_proposal(ike);
    let policy = format!("{} {} {proposal} {}", ike.version, ike.aggressive, ike.lifetime.seconds());
    let text = format!("{ends}\n{policy} {interval} {timeout}");
    format!("{IKE_PREFIX}{}", salted_digest(salt, &text, settings.psk.expose()))
}

/// A name from `ipsec.conf` has none: it is the connection's id, perhaps with the number of a subnet pair.
pub fn has_digest(name: &str) -> bool {
    name.split('_').nth(1).is_some_and(|part| part.len() == 2 * DIGEST_BYTES)
}

pub fn salted_digest(salt: &str, text: &str, key: &[u8]) -> String {
    hex::encode(&Sha256::digest([salt.as_bytes(), text.as_bytes(), key].join(&0))[..DIGEST_BYTES])
}

pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let sum = parts.into_iter().fold(Sha256::new(), |sum, part| sum.chain_update(part).chain_update([0]));
    hex::encode(&sum.finalize()[..DIGEST_BYTES])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Initiator, Psk, Settings, Subnets, examples::*, owner};

    fn names(settings: Settings) -> (String, String) {
        of("salt", connection_id(1), &tunnel(settings))
    }

    #[test]
    fn names_stay_as_running_daemons_hold_them() {
        let (ike, child) = names(settings(1));
        assert_eq!(ike, "ike_4e7bf6f00893068e");
        assert_eq!(child, "00000000-0000-0000-0000-000000000301_37bbb8b33b611ec8");
        let id = connection_id(1);
        assert_eq!((kernel_key(id), kernel_digest(id, &tunnel(settings(1)))), (0x627f58e3, 0xcb36f456));
        assert_eq!(owner(&child), Some(connection_id(1)));
        assert!(has_digest(&format!("{child}_0")) && !has_digest(&format!("{}_0", connection_id(1))));
    }

    #[test]
    fn a_name_changes_only_with_what_its_sa_was_made_of() {
        type Edit = fn(&mut Settings);
        let table: [(Edit, bool, bool); 9] = [
            (|s| s.mtu = 1200, false, false),
            (|s| s.initiator = Initiator::ResponseOnly, false, false),
            (|s| s.dpd.action = DpdAction::Restart, false, false),
            (|s| s.local_id = "198.18.1.1".parse().ok(), false, false),
            (|s| s.subnets = Subnets::new(nets("10.1.0.0/24"), nets("10.7.0.0/24")).unwrap(), false, true),
            (|s| s.ipsec.cipher = "aes-256".parse().unwrap(), false, true),
            (|s| s.psk = Psk::new("new").unwrap(), true, true),
            (|s| s.peer_id = "example.org".parse().ok(), true, true),
            (|s| s.dpd.interval = 5, true, true),
        ];
        let before = names(settings(1));
        for (row, (edit, ike_changes, child_changes)) in table.into_iter().enumerate() {
            let mut edited = settings(1);
            edit(&mut edited);
            let after = names(edited);
            assert_eq!((after.0 != before.0, after.1 != before.1), (ike_changes, child_changes), "row {row}");
        }
    }
}
