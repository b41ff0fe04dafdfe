//! The kernel's SAs and policies, as far as the agent needs to know them. An SA's keys are never kept.

use std::{io, net::IpAddr};

use ipnet::IpNet;
use netlink_packet_xfrm::{
    AF_INET6, Address, IPPROTO_ESP, Mark, UserPolicyId, UserPolicyInfo, UserSaId, UserSaInfo, UserTemplate,
    XFRM_POLICY_MAX, XfrmAttrs, XfrmMessage, policy, state,
};

use super::socket::Xfrm;

#[derive(Clone)]
pub struct Policy {
    pub info: UserPolicyInfo,
    pub templates: Vec<UserTemplate>,
    pub mark: Option<Mark>,
    /// Only an operator's template gives a policy the id of an XFRM interface.
    pub interface: Option<u32>,
}

pub struct Sa {
    pub info: UserSaInfo,
    /// These are the kernel's names. A state that only reserves an SPI has none.
    pub algorithms: Vec<String>,
    pub is_in_udp: bool,
}

pub fn address(address: &Address, family: u16) -> IpAddr {
    if family == AF_INET6 { address.to_ipv6().into() } else { address.to_ipv4().into() }
}

impl Policy {
    pub fn new(info: UserPolicyInfo, templates: Vec<UserTemplate>, mark: Mark) -> Self {
        Self { info: UserPolicyInfo { index: 0, ..info }, templates, mark: Some(mark), interface: None }
    }

    /// Returns the source and the destination.
    pub fn subnets(&self) -> (IpNet, IpNet) {
        let selector = &self.info.selector;
        let subnet = |raw, length| {
            let address = address(raw, selector.family);
            IpNet::new(address, length).unwrap_or(address.into())
        };
        (subnet(&selector.saddr, selector.prefixlen_s), subnet(&selector.daddr, selector.prefixlen_d))
    }

    fn identity(&self) -> impl Iterator<Item = XfrmAttrs> {
        self.mark.map(XfrmAttrs::Mark).into_iter().chain(self.interface.map(XfrmAttrs::IfId))
    }
}

impl Sa {
    fn read(message: XfrmMessage) -> Option<Self> {
        let XfrmMessage::AddSa(state::ModifyMessage { user_sa_info: info, nlas }) = message else {
            return None;
        };
        let name = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned();
        let mut sa = Self { info, algorithms: Vec::new(), is_in_udp: false };
        for attribute in nlas {
            match attribute {
                XfrmAttrs::EncryptionAlg(cipher) => sa.algorithms.insert(0, name(&cipher.alg_name)),
                XfrmAttrs::EncryptionAlgAead(cipher) => sa.algorithms.push(name(&cipher.alg_name)),
                XfrmAttrs::AuthenticationAlgTrunc(hash) => sa.algorithms.push(name(&hash.alg_name)),
                XfrmAttrs::EncapsulationTemplate(_) => sa.is_in_udp = true,
                _ => {}
            }
        }
        Some(sa)
    }
}

impl Xfrm {
    /// Leaves out the policies of sockets.
    pub fn policies(&self) -> io::Result<Vec<Policy>> {
        let read = |message| {
            let XfrmMessage::AddPolicy(policy::ModifyMessage { user_policy_info: info, nlas }) = message
            else {
                return None;
            };
            let mut policy = Policy { info, templates: Vec::new(), mark: None, interface: None };
            for attribute in nlas {
                match attribute {
                    XfrmAttrs::Template(templates) => policy.templates = templates,
                    XfrmAttrs::Mark(mark) => policy.mark = Some(mark),
                    XfrmAttrs::IfId(id) => policy.interface = Some(id),
                    _ => {}
                }
            }
            (info.direction < XFRM_POLICY_MAX).then_some(policy)
        };
        let all = self.dump(XfrmMessage::GetPolicy(policy::DelGetMessage::default()))?;
        Ok(all.into_iter().filter_map(read).collect())
    }

    pub fn sas(&self) -> io::Result<Vec<Sa>> {
        let all = self.dump(XfrmMessage::GetDumpSa(state::GetDumpMessage::default()))?;
        Ok(all.into_iter().filter_map(Sa::read).collect())
    }

    /// Fails if there is no such SA for ESP.
    pub fn sa(&self, destination: IpAddr, spi: u32) -> io::Result<Sa> {
        let mut user_sa_id = UserSaId { spi, proto: IPPROTO_ESP, ..UserSaId::default() };
        user_sa_id.destination(&destination);
        let reply = self.get(XfrmMessage::GetSa(state::DelGetMessage { user_sa_id, nlas: Vec::new() }))?;
        Sa::read(reply).ok_or(io::ErrorKind::InvalidData.into())
    }

    /// Replaces, in one step, any policy with the same selector, direction and mark.
    pub fn set_policy(&self, policy: &Policy) -> io::Result<()> {
        let templates = (!policy.templates.is_empty()).then(|| XfrmAttrs::Template(policy.templates.clone()));
        let nlas = policy.identity().chain(templates).collect();
        self.change(XfrmMessage::UpdatePolicy(policy::ModifyMessage { user_policy_info: policy.info, nlas }))
    }

    pub fn delete_policy(&self, policy: &Policy) -> io::Result<()> {
        let UserPolicyInfo { selector, index, direction, .. } = policy.info;
        let (user_policy_id, nlas) =
            (UserPolicyId { selector, index, direction }, policy.identity().collect());
        unless_gone(self.change(XfrmMessage::DeletePolicy(policy::DelGetMessage { user_policy_id, nlas })))
    }

    pub fn delete_sa(&self, sa: &Sa) -> io::Result<()> {
        let UserSaInfo { id, family, .. } = sa.info;
        let user_sa_id = UserSaId { daddr: id.daddr, spi: id.spi, family, proto: id.proto };
        unless_gone(self.change(XfrmMessage::DeleteSa(state::DelGetMessage { user_sa_id, nlas: Vec::new() })))
    }
}

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(nix::libc::ENOENT | nix::libc::ESRCH)) => Ok(()),
        other => other,
    }
}
