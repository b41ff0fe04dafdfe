//! The subnets that a connection joins, and how an SA's selectors compare with them.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Invalid;

/// The subnets on both sides: sorted, without repeats or host bits, and of one address family.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "(Vec<IpNet>, Vec<IpNet>)", into = "(Vec<IpNet>, Vec<IpNet>)")]
pub struct Subnets {
    local: Vec<IpNet>,
    peer: Vec<IpNet>,
}

impl Subnets {
    /// IKEv2 counts traffic selectors in one byte.
    pub const MAX_PER_SIDE: usize = 255;

    pub fn new(local: Vec<IpNet>, peer: Vec<IpNet>) -> Result<Self, Invalid> {
        let normalise = |side: &str, subnets: Vec<IpNet>| {
            let mut subnets: Vec<_> = subnets.iter().map(IpNet::trunc).collect();
            subnets.sort();
            subnets.dedup();
            match subnets.len() {
                1..=Self::MAX_PER_SIDE => Ok(subnets),
                count => {
                    Err(Invalid(format!("{count} {side} subnets: there must be 1 to {}", Self::MAX_PER_SIDE)))
                }
            }
        };
        let subnets = Self { local: normalise("local", local)?, peer: normalise("peer", peer)? };
        let mut all = subnets.local.iter().chain(&subnets.peer);
        if all.any(|subnet| subnet.addr().is_ipv6() != subnets.is_ipv6()) {
            return Err(Invalid("the subnets mix IPv4 and IPv6".into()));
        }
        Ok(subnets)
    }

    pub fn local(&self) -> &[IpNet] {
        &self.local
    }

    pub fn peer(&self) -> &[IpNet] {
        &self.peer
    }

    pub fn is_ipv6(&self) -> bool {
        self.local[0].addr().is_ipv6()
    }

    /// Lists every (local, peer) combination.
    pub fn pairs(&self) -> impl Iterator<Item = (IpNet, IpNet)> {
        self.local.iter().flat_map(|&local| self.peer.iter().map(move |&peer| (local, peer)))
    }

    pub fn pair_count(&self) -> usize {
        self.local.len() * self.peer.len()
    }

    pub(crate) fn shares_pair_with(&self, other: &Self) -> bool {
        have_common(&self.peer, &other.peer) && have_common(&self.local, &other.local)
    }

    /// Whether each of the other's pairs is also one of these.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        has_all(&self.peer, &other.peer) && has_all(&self.local, &other.local)
    }

    /// Returns these subnets with a default route in the place of its two halves, if the peer's side has both.
    pub(crate) fn with_halves_joined(&self) -> Option<Self> {
        let (halves, mut peer): (Vec<IpNet>, Vec<_>) =
            self.peer.iter().partition(|subnet| subnet.prefix_len() == 1);
        let [lower, _] = halves[..] else { return None };
        peer.push(lower.supernet()?);
        Self::new(self.local.clone(), peer).ok()
    }

    /// Whether an SA with these selectors carries only traffic between these subnets.
    pub fn enclose(&self, local: &[IpNet], peer: &[IpNet]) -> bool {
        let within = |selectors: &[IpNet], subnets: &[IpNet]| {
            selectors.iter().all(|selector| subnets.iter().any(|subnet| subnet.contains(selector)))
        };
        within(local, &self.local) && within(peer, &self.peer)
    }
}

pub(crate) fn have_common(one: &[IpNet], other: &[IpNet]) -> bool {
    one.iter().any(|subnet| other.contains(subnet))
}

pub(crate) fn has_all(whole: &[IpNet], part: &[IpNet]) -> bool {
    part.iter().all(|subnet| whole.contains(subnet))
}

pub(crate) fn overlap(one: IpNet, other: IpNet) -> bool {
    one.contains(&other) || other.contains(&one)
}

/// Whether an SA with these selectors serves a pair of subnets. A narrowed one does: asking again would only
/// get the same.
pub fn selectors_cover(local: &[IpNet], peer: &[IpNet], pair: (IpNet, IpNet)) -> bool {
    let overlaps = |selectors: &[IpNet], subnet| selectors.iter().any(|&selector| overlap(selector, subnet));
    overlaps(local, pair.0) && overlaps(peer, pair.1)
}

impl TryFrom<(Vec<IpNet>, Vec<IpNet>)> for Subnets {
    type Error = Invalid;

    fn try_from((local, peer): (Vec<IpNet>, Vec<IpNet>)) -> Result<Self, Invalid> {
        Self::new(local, peer)
    }
}

impl From<Subnets> for (Vec<IpNet>, Vec<IpNet>) {
    fn from(subnets: Subnets) -> Self {
        (subnets.local, subnets.peer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::nets;

    #[test]
    fn the_order_of_endpoints_is_no_change() {
        let one = Subnets::new(nets("10.1.0.0/24 10.2.0.0/24"), nets("10.9.0.7/24"));
        let other = Subnets::new(nets("10.2.0.0/24 10.1.0.0/24 10.1.0.0/24"), nets("10.9.0.0/24"));
        assert_eq!(one.unwrap(), other.unwrap());
    }

    #[test]
    fn unusable_subnet_lists_name_their_fault() {
        let many = (0..=255).map(|n| format!("10.9.{n}.0/24 ")).collect::<String>();
        for (peer, fault) in [("", "0 peer"), ("fd00::/64", "mix"), (&many, "256 peer")] {
            let error = Subnets::new(nets("10.1.0.0/24"), nets(peer)).unwrap_err();
            assert!(error.0.contains(fault), "{error}");
        }
    }
}
