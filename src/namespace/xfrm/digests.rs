//! Notes of the settings that each connection's SAs were made from.
//!
//! They must last exactly as long as the SAs, which files do not in a container. So each is a policy that no packet
//! matches, with two numbers in the place of its addresses.

use std::{collections::BTreeMap, io, net::Ipv4Addr};

use anyhow::{Context, Result};
use netlink_packet_xfrm::{AF_INET, Address, Mark, Selector, UserPolicyInfo, XFRM_POLICY_IN};

use super::{MARKS, socket::Xfrm, tables::Policy};
use crate::namespace::Namespace;

/// The last byte is the format's version.
const MARK: Mark = Mark { value: MARKS | 1, mask: u32::MAX };

/// A digest of the settings, by a digest of the connection's id.
pub type SettingsDigests = BTreeMap<u32, u32>;

fn read(xfrm: &Xfrm) -> io::Result<Vec<(u32, u32)>> {
    let notes = xfrm.policies()?.into_iter().filter(|policy| policy.mark == Some(MARK));
    let number = |address: Address| address.to_ipv4().to_bits();
    Ok(notes.map(|note| (number(note.info.selector.saddr), number(note.info.selector.daddr))).collect())
}

fn note((key, digest): (u32, u32)) -> Policy {
    let [saddr, daddr] = [key, digest].map(|number| Address::from_ipv4(&Ipv4Addr::from_bits(number)));
    let selector =
        Selector { saddr, daddr, prefixlen_s: 32, prefixlen_d: 32, family: AF_INET, ..Selector::default() };
    Policy::new(
        UserPolicyInfo { selector, direction: XFRM_POLICY_IN, ..UserPolicyInfo::default() },
        Vec::new(),
        MARK,
    )
}

impl Namespace {
    pub(crate) async fn settings_digests(&self) -> Result<SettingsDigests> {
        Ok(self.with_xfrm(read).await.context("cannot list the IPsec policies")?.into_iter().collect())
    }

    /// A key without a digest keeps the one that it has. All other notes go.
    pub(crate) async fn set_settings_digests(&self, wanted: BTreeMap<u32, Option<u32>>) -> Result<()> {
        let write = move |xfrm: &Xfrm| {
            let present = read(xfrm)?;
            let new = wanted.iter().filter_map(|(&key, &digest)| Some((key, digest?)));
            for entry in new.filter(|entry| !present.contains(entry)) {
                xfrm.set_policy(&note(entry))?;
            }
            let stays = |&(key, digest): &(u32, u32)| {
                wanted.get(&key).is_some_and(|new| new.is_none_or(|new| new == digest))
            };
            present
                .into_iter()
                .filter(|entry| !stays(entry))
                .try_for_each(|entry| xfrm.delete_policy(&note(entry)))
        };
        self.with_xfrm(write).await.context("cannot note the settings in the kernel")
    }
}
