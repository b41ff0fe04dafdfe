//! Keeps a dead daemon's SAs at work beside the next daemon.
//!
//! The next daemon would overwrite their policies. So each is replaced by a copy that outranks the daemon's, and has
//! a mark of its own which every packet matches. The copies are also the only record of what was inherited.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::IpAddr,
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use ipnet::IpNet;
use netlink_packet_xfrm::{
    Id, Mark, Selector, UserPolicyInfo, UserTemplate, XFRM_MODE_TUNNEL, XFRM_POLICY_FWD, XFRM_POLICY_IN,
    XFRM_POLICY_OUT,
};

use super::{
    is_own_mark,
    socket::Xfrm,
    tables::{Policy, Sa, address},
};
use crate::namespace::Namespace;

/// A later format must take another mask.
const MARK: Mark = Mark { value: 0, mask: 1 << 31 };
/// An outbound copy with this priority has given way to the daemon's policy.
const LAST: u32 = u32::MAX;
/// The kernel's clock for SAs may lag by this much.
const TICK: Duration = Duration::from_millis(20);

/// A local and a peer subnet.
pub type Pair = (IpNet, IpNet);
/// Gives a priority just above the next daemon's for a pair, and below its priority for any narrower pair.
pub type Priority = fn(Pair) -> u32;

/// One outbound SA, with the inbound ones that answer it.
#[derive(Clone, Debug, PartialEq)]
pub struct InheritedSa {
    pub id: SaId,
    pub local: IpAddr,
    pub pairs: Vec<Pair>,
    /// These pairs have not yet been left to a successor.
    pub sending: Vec<Pair>,
    /// This is `None` once the kernel has ended the outbound SA.
    pub age: Option<Duration>,
    pub algorithms: String,
    pub nat_traversal: bool,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SaId {
    pub peer: IpAddr,
    pub spi: u32,
}

#[derive(Debug, Default, PartialEq)]
pub struct Retirement {
    /// These pairs are left to the daemon's SAs. The inherited SA goes on receiving.
    pub replaced: BTreeSet<(SaId, Pair)>,
    pub ended: BTreeSet<SaId>,
}

impl Namespace {
    /// Whether the kernel has an SA that could be inherited.
    pub(crate) async fn has_live_sas(&self) -> Result<bool> {
        let look = |xfrm: &Xfrm| Ok(!Tables::read(xfrm)?.live_policies().is_empty());
        self.with_xfrm(look).await.context("cannot list the kernel's SAs")
    }

    /// Keeps the SAs that carry traffic, and removes all else that a daemon has left. No daemon may be running.
    pub(crate) async fn inherit_sas(&self, priority: Priority) -> Result<()> {
        self.with_xfrm(move |xfrm| inherit(xfrm, priority)).await.context("cannot keep the kernel's SAs")
    }

    pub(crate) async fn inherited_sas(&self) -> Result<Vec<InheritedSa>> {
        self.with_xfrm(|xfrm| Ok(Tables::read(xfrm)?.inherited()))
            .await
            .context("cannot list the kernel's SAs")
    }

    pub(crate) async fn retire_sas(&self, retirement: Retirement) -> Result<()> {
        self.with_xfrm(move |xfrm| retire(xfrm, &retirement)).await.context("cannot end an inherited SA")
    }
}

struct Tables {
    policies: Vec<Policy>,
    sas: Vec<Sa>,
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn sa_id(template: &UserTemplate) -> SaId {
    SaId { peer: address(&template.id.daddr, template.family), spi: template.id.spi }
}

impl Tables {
    fn read(xfrm: &Xfrm) -> io::Result<Self> {
        Ok(Self { policies: xfrm.policies()?, sas: xfrm.sas()? })
    }

    /// Returns the outbound policies with this mark that lead into a plain tunnel.
    fn outbound(&self, mark: Option<Mark>) -> impl Iterator<Item = (&Policy, &UserTemplate)> {
        self.policies.iter().filter_map(move |policy| match &policy.templates[..] {
            [template] if template.mode == XFRM_MODE_TUNNEL => {
                let is_meant = policy.mark == mark && policy.interface.is_none();
                (is_meant && policy.info.direction == XFRM_POLICY_OUT).then_some((policy, template))
            }
            _ => None,
        })
    }

    /// Returns the SA that the kernel would choose. pluto's templates name no SPI.
    fn sender(&self, template: &UserTemplate) -> Option<&Sa> {
        let fits = |sa: &&Sa| {
            (sa.info.id.daddr, sa.info.id.proto, sa.info.reqid)
                == (template.id.daddr, template.id.proto, template.reqid)
                && [0, sa.info.id.spi].contains(&template.id.spi)
                && !sa.algorithms.is_empty()
        };
        self.sas.iter().filter(fits).max_by_key(|sa| sa.info.lifetime_cur.add_time)
    }

    /// Returns an outbound copy for each selector that has an SA. The last daemon's beats one that it inherited.
    fn live_policies(&self) -> Vec<Policy> {
        let mut live: Vec<Policy> = Vec::new();
        for (policy, template) in self.outbound(None).chain(self.outbound(Some(MARK))) {
            let is_first = || live.iter().all(|other| other.info.selector != policy.info.selector);
            if let Some(sa) = self.sender(template).filter(|_| is_first()) {
                live.push(Policy::new(policy.info, vec![UserTemplate { id: sa.info.id, ..*template }], MARK));
            }
        }
        live
    }

    /// The next daemon numbers its SAs anew, so a reqid tells an inherited SA only among those older than the copies.
    fn receivers(&self, template: &UserTemplate) -> impl Iterator<Item = &Sa> {
        let copies = self.policies.iter().filter(|policy| policy.mark == Some(MARK));
        let copied_at = copies.map(|policy| policy.info.lifetime_cur.add_time).min().unwrap_or(0);
        let is_older = move |sa: &&Sa| sa.info.lifetime_cur.add_time < copied_at;
        self.sas.iter().filter(is_older).filter(move |sa| self.is_receiver(sa, template))
    }

    /// Two daemons may have given one reqid to different peers. The other's SA is then no standby of this one.
    fn is_receiver(&self, sa: &Sa, template: &UserTemplate) -> bool {
        let is_own = |template: &UserTemplate| answers(sa, template) && sa.info.saddr == template.id.daddr;
        is_own(template)
            || (answers(sa, template) && !self.outbound(Some(MARK)).any(|(_, other)| is_own(other)))
    }

    fn inherited(&self) -> Vec<InheritedSa> {
        let mut all = BTreeMap::new();
        for (policy, template) in self.outbound(Some(MARK)) {
            let sa = all.entry(sa_id(template)).or_insert_with(|| self.describe(template));
            sa.pairs.push(policy.subnets());
            sa.sending.extend((policy.info.priority != LAST).then(|| policy.subnets()));
        }
        all.into_values().collect()
    }

    fn describe(&self, template: &UserTemplate) -> InheritedSa {
        let sender = self.sender(template);
        InheritedSa {
            id: sa_id(template),
            local: address(&template.saddr, template.family),
            pairs: Vec::new(),
            sending: Vec::new(),
            age: sender.map(|sa| now().saturating_sub(Duration::from_secs(sa.info.lifetime_cur.add_time))),
            algorithms: sender.map(|sa| sa.algorithms.join("/")).unwrap_or_default(),
            nat_traversal: sender.is_some_and(|sa| sa.is_in_udp),
            bytes_in: self.receivers(template).map(|sa| sa.info.lifetime_cur.bytes).sum(),
            bytes_out: sender.map_or(0, |sa| sa.info.lifetime_cur.bytes),
        }
    }
}

/// A standby's inbound SA counts too: charon gives all SAs for the same subnets one reqid.
fn answers(sa: &Sa, outbound: &UserTemplate) -> bool {
    (sa.info.id.daddr, sa.info.reqid) == (outbound.saddr, outbound.reqid) && !sa.algorithms.is_empty()
}

/// These accept any SA from the peer, so that it can move to the successor when it likes.
fn inbound_copies(outbound: &Policy, template: &UserTemplate) -> [Policy; 2] {
    let out = outbound.info.selector;
    let selector = Selector {
        saddr: out.daddr,
        daddr: out.saddr,
        prefixlen_s: out.prefixlen_d,
        prefixlen_d: out.prefixlen_s,
        sport: out.dport,
        dport: out.sport,
        sport_mask: out.dport_mask,
        dport_mask: out.sport_mask,
        ..out
    };
    let id = Id { daddr: template.saddr, spi: 0, proto: template.id.proto };
    let template = UserTemplate { id, saddr: template.id.daddr, reqid: 0, ..*template };
    [XFRM_POLICY_IN, XFRM_POLICY_FWD].map(|direction| {
        Policy::new(UserPolicyInfo { selector, direction, ..outbound.info }, vec![template], MARK)
    })
}

fn inherit(xfrm: &Xfrm, priority: Priority) -> io::Result<()> {
    let tables = Tables::read(xfrm)?;
    // The kernel counts whole seconds, and the copies must be younger than every SA.
    let newest = tables.sas.iter().map(|sa| sa.info.lifetime_cur.add_time).max().unwrap_or(0);
    let pause = (Duration::from_secs(newest + 1) + TICK).saturating_sub(now());
    thread::sleep(pause.min(Duration::from_secs(1) + TICK));

    let mut copies = tables.live_policies();
    let templates: Vec<_> = copies.iter().map(|copy| copy.templates[0]).collect();
    for (at, template) in templates.iter().enumerate() {
        copies[at].info.priority = priority(copies[at].subnets());
        copies.extend(inbound_copies(&copies[at], template));
    }
    copies.iter().try_for_each(|copy| xfrm.set_policy(copy))?;

    let place = |policy: &Policy| (policy.info.selector, policy.info.direction, policy.mark);
    for old in tables.policies.iter().filter(|policy| !policy.mark.is_some_and(is_own_mark)) {
        if old.mark != Some(MARK) || copies.iter().all(|copy| place(copy) != place(old)) {
            xfrm.delete_policy(old)?;
        }
    }
    let is_kept =
        |sa: &&Sa| templates.iter().any(|template| sa.info.id == template.id || answers(sa, template));
    tables.sas.iter().filter(|sa| !is_kept(sa)).try_for_each(|sa| xfrm.delete_sa(sa))
}

/// The outbound copies go last, so that whatever a crash interrupts is found again.
fn retire(xfrm: &Xfrm, Retirement { replaced, ended }: &Retirement) -> io::Result<()> {
    let tables = Tables::read(xfrm)?;
    let (going, staying): (Vec<_>, Vec<_>) =
        tables.outbound(Some(MARK)).partition(|(_, template)| ended.contains(&sa_id(template)));
    for &(policy, template) in &staying {
        if replaced.contains(&(sa_id(template), policy.subnets())) {
            let info = UserPolicyInfo { priority: LAST, ..policy.info };
            xfrm.set_policy(&Policy::new(info, vec![*template], MARK))?;
        }
    }
    for (policy, template) in going {
        let is_needed = |sa: &&Sa| staying.iter().any(|(_, other)| tables.is_receiver(sa, other));
        tables.receivers(template).filter(|sa| !is_needed(sa)).try_for_each(|sa| xfrm.delete_sa(sa))?;
        inbound_copies(policy, template).iter().try_for_each(|copy| xfrm.delete_policy(copy))?;
        tables.sender(template).map_or(Ok(()), |sa| xfrm.delete_sa(sa))?;
        xfrm.delete_policy(policy)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use netlink_packet_xfrm::{Address, UserSaInfo};

    use super::*;

    const LOCAL: u8 = 1;

    fn host(number: u8) -> Address {
        Address::from_ip(&IpAddr::from([198, 18, 0, number]))
    }

    fn outbound_copy(peer: u8) -> Policy {
        let id = Id { daddr: host(peer), ..Id::default() };
        let template = UserTemplate {
            id,
            saddr: host(LOCAL),
            reqid: 7,
            mode: XFRM_MODE_TUNNEL,
            ..UserTemplate::default()
        };
        let mut info = UserPolicyInfo { direction: XFRM_POLICY_OUT, ..UserPolicyInfo::default() };
        info.lifetime_cur.add_time = 100;
        Policy::new(info, vec![template], MARK)
    }

    fn inbound_sa((peer, added_at): (u8, u64)) -> Sa {
        let id = Id { daddr: host(LOCAL), spi: peer.into(), ..Id::default() };
        let mut info = UserSaInfo { id, saddr: host(peer), reqid: 7, ..UserSaInfo::default() };
        info.lifetime_cur.add_time = added_at;
        Sa { info, algorithms: vec!["cbc(aes)".into()], is_in_udp: false }
    }

    #[test]
    fn peers_that_share_a_reqid_keep_their_own_inbound_sas() {
        // The fourth peer is a standby, and the fifth has an SA of the next daemon.
        let sas = [(2, 99), (3, 99), (4, 99), (5, 100)].map(inbound_sa).into();
        let tables = Tables { policies: [2, 3].map(outbound_copy).into(), sas };
        let receivers =
            |copy: &Policy| Vec::from_iter(tables.receivers(&copy.templates[0]).map(|sa| sa.info.id.spi));
        assert_eq!(Vec::from_iter(tables.policies.iter().map(receivers)), [[2, 4], [3, 4]]);
    }
}
