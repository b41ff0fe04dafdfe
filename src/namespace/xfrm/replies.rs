//! Lets in the replies of a connection that stands by.
//!
//! The kernel has one inbound policy for a pair of subnets, and it names one peer. So the firewall marks what a
//! redundant connection's own peer has sent between its own subnets, and these policies take that from any SA.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use netlink_packet_xfrm::{
    AF_INET, AF_INET6, IPPROTO_AH, IPPROTO_ESP, Id, Mark, Selector, UserPolicyInfo, UserTemplate,
    XFRM_MODE_TUNNEL, XFRM_POLICY_FWD,
};

use super::{MARKS, tables::Policy};
use crate::{
    model::{Profile, Protocol, Tunnel},
    namespace::Namespace,
};

fn protocol(tunnel: &Tunnel) -> u8 {
    if tunnel.settings.ipsec.protocol == Protocol::Ah { IPPROTO_AH } else { IPPROTO_ESP }
}

/// The last byte is the IPsec protocol's number.
pub fn mark(tunnel: &Tunnel) -> u32 {
    MARKS | u32::from(protocol(tunnel))
}

/// The L3 agent keeps a packet's address scope in the upper half of its mark.
pub fn mask(profile: Profile) -> u32 {
    if profile == Profile::L3 { 0xffff } else { u32::MAX }
}

fn policy(family: u16, proto: u8, mask: u32) -> Policy {
    let template = UserTemplate {
        id: Id { proto, ..Id::default() },
        family,
        mode: XFRM_MODE_TUNNEL,
        ..Default::default()
    };
    let selector = Selector { family, ..Selector::default() };
    let info = UserPolicyInfo { selector, direction: XFRM_POLICY_FWD, ..UserPolicyInfo::default() };
    Policy::new(info, vec![template], Mark { value: (MARKS | u32::from(proto)) & mask, mask })
}

impl Namespace {
    /// The policies may stay when the tunnels have gone, since nothing is marked then.
    pub(crate) async fn accept_replies(&self, redundant: impl Iterator<Item = &Tunnel>) -> Result<()> {
        let family = |tunnel: &Tunnel| if tunnel.settings.subnets.is_ipv6() { AF_INET6 } else { AF_INET };
        let kinds: BTreeSet<_> = redundant.map(|tunnel| (family(tunnel), protocol(tunnel))).collect();
        if kinds.is_empty() {
            return Ok(());
        }
        let mask = mask(self.profile());
        self.with_xfrm(move |xfrm| {
            kinds.into_iter().try_for_each(|(family, proto)| xfrm.set_policy(&policy(family, proto, mask)))
        })
        .await
        .context("cannot add the IPsec policy for a standby's replies")
    }
}
