//! The kernel's SAs and policies, for an operator to read. Nothing here can hold a key.

use anyhow::{Context, Result};
use netlink_packet_xfrm::{XFRM_POLICY_IN, XFRM_POLICY_OUT};

use super::tables::{Policy, Sa, address};
use crate::{model::KernelSa, namespace::Namespace};

impl Namespace {
    pub(crate) async fn kernel_sas(&self) -> Result<Vec<KernelSa>> {
        let sas = self.with_xfrm(|xfrm| xfrm.sas()).await.context("cannot list the kernel's SAs")?;
        Ok(sas.into_iter().map(describe).collect())
    }

    /// Returns a line for each policy.
    pub(crate) async fn show_policies(&self) -> Result<String> {
        let policies =
            self.with_xfrm(|xfrm| xfrm.policies()).await.context("cannot list the kernel's policies")?;
        Ok(policies.iter().map(show).collect())
    }
}

fn describe(Sa { info, algorithms, is_in_udp }: Sa) -> KernelSa {
    KernelSa {
        source: address(&info.saddr, info.family),
        destination: address(&info.id.daddr, info.family),
        spi: format!("{:08x}", info.id.spi),
        reqid: info.reqid,
        algorithms,
        is_in_udp,
        bytes: info.lifetime_cur.bytes,
        packets: info.lifetime_cur.packets,
        replayed: u64::from(info.stats.replay) + u64::from(info.stats.replay_window),
        damaged: info.stats.integrity_failed.into(),
    }
}

fn show(policy: &Policy) -> String {
    let direction = match policy.info.direction {
        XFRM_POLICY_IN => "in",
        XFRM_POLICY_OUT => "out",
        _ => "fwd",
    };
    let (source, destination) = policy.subnets();
    let mut line = format!("{direction} {source} to {destination} priority {}", policy.info.priority);
    line.extend(policy.mark.map(|mark| format!(" mark {:#x}/{:#x}", mark.value, mark.mask)));
    for template in &policy.templates {
        let [from, to] = [&template.saddr, &template.id.daddr].map(|end| address(end, template.family));
        line += &format!(" through {from} to {to} reqid {}", template.reqid);
    }
    line + "\n"
}
