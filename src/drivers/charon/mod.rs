//! What the two back ends for strongSwan's charon share.

pub mod installation;
pub mod limits;
pub mod log;
mod remarks;

use std::{fs, net::IpAddr, path::Path};

pub use installation::Installation;
use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};

use super::{
    backend::Unreadable,
    state::{Child, Phase},
};
use crate::model::{Encapsulation, Settings};

/// charon and the starter print to this file in the run directory. Debian's AppArmor profile allows `/run/charon.*`.
pub const OUTPUT: &str = "charon.out";

/// charon's priority improves by 512 for each bit of prefix, and by less than 400 for a protocol and ports.
pub fn priority_above((local, peer): (IpNet, IpNet)) -> u32 {
    400_000 - 512 * (u32::from(local.prefix_len()) + u32::from(peer.prefix_len())) - 400
}

pub fn follows_policy(child: &Child, Settings { ike, ipsec, .. }: &Settings) -> bool {
    child.ike_algorithms.suite.follows_ike(ike)
        && child.algorithms.suite.follows_ipsec(ipsec, ike.version)
        && !(child.had_own_exchange
            && child.algorithms.suite.group.is_empty()
            && child.phase == Phase::Installed)
        && child.is_transport == (ipsec.encapsulation == Encapsulation::Transport)
}

/// Returns `None` for a child that carries no traffic. With IKEv2 a rekeyed one can no longer send.
pub fn phase(state: &str, is_v1: bool) -> Result<Option<Phase>, Unreadable> {
    Ok(match state {
        "INSTALLED" => Some(Phase::Installed),
        "REKEYING" | "UPDATING" => Some(Phase::Rekeying),
        "REKEYED" => is_v1.then_some(Phase::Replaced),
        "CREATED" | "ROUTED" | "INSTALLING" | "RETRYING" | "DELETING" | "DELETED" | "DESTROYING" => None,
        _ => return Err(Unreadable("a child SA is in a state that this agent does not know")),
    })
}

/// No command of charon's tells which versions of IKE it has, but its library exports a function for each.
pub fn lacks_ikev1(code: &[&Path]) -> bool {
    let is_libcharon = |path: &&&Path| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libcharon.so"))
    };
    let library = code.iter().find(is_libcharon).and_then(|path| fs::read(path).ok()).unwrap_or_default();
    let exports = |name: &str| library.windows(name.len()).any(|window| window == name.as_bytes());
    exports("task_manager_v2_create") && !exports("task_manager_v1_create")
}

pub fn encrypts_by_itself(code: &[&Path]) -> bool {
    code.iter().any(|path| path.ends_with("libstrongswan-kernel-libipsec.so"))
}

/// A peer may narrow a selector to a range, or to a protocol and port in brackets.
pub fn selector(text: &str) -> Vec<IpNet> {
    let addresses = text.split('[').next().unwrap_or(text);
    match addresses.split_once("..").map(|(first, last)| (first.parse(), last.parse())) {
        Some((Ok(IpAddr::V4(first)), Ok(IpAddr::V4(last)))) => {
            IpSubnets::from(Ipv4Subnets::new(first, last, 0)).collect()
        }
        Some((Ok(IpAddr::V6(first)), Ok(IpAddr::V6(last)))) => {
            IpSubnets::from(Ipv6Subnets::new(first, last, 0)).collect()
        }
        _ => addresses.parse().into_iter().collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::nets;

    #[test]
    fn narrowed_selectors_are_understood() {
        assert_eq!(selector("10.1.0.0/24"), nets("10.1.0.0/24"));
        assert_eq!(selector("10.1.0.7/32[tcp/http]"), nets("10.1.0.7/32"));
        assert_eq!(selector("10.1.0.4..10.1.0.9"), nets("10.1.0.4/30 10.1.0.8/31"));
        assert_eq!(selector("dynamic"), []);
    }
}
