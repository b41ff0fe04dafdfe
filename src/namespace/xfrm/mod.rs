//! The kernel's IPsec SAs and policies in a namespace.

mod digests;
pub(super) mod early_packets;
mod inherited;
mod listing;
pub(super) mod nat_port;
pub(super) mod replies;
mod socket;
mod tables;
mod trial;

use anyhow::{Context, Result};
use netlink_packet_xfrm::{IPSEC_PROTO_ANY, Mark, XfrmMessage, policy, state};

use self::socket::Xfrm;
pub use self::{
    digests::SettingsDigests,
    inherited::{InheritedSa, Priority, Retirement, SaId},
    trial::{forget_missing_algorithms, missing_algorithm_for, missing_algorithms},
};
use super::netns::Namespace;

/// The marks of the agent's own policies and packets differ from this only in their last byte.
pub(super) const MARKS: u32 = 0x7670_6e00;

fn is_own_mark(mark: Mark) -> bool {
    mark.value != 0 && mark.value & !0xff == MARKS & mark.mask
}

impl Namespace {
    /// Drops every IPsec SA and policy. They outlive a killed daemon.
    pub async fn flush_ipsec(&self) -> Result<()> {
        let flush = |xfrm: &Xfrm| {
            xfrm.change(XfrmMessage::FlushSa(state::FlushMessage { protocol: IPSEC_PROTO_ANY }))?;
            xfrm.change(XfrmMessage::FlushPolicy(policy::FlushMessage::default()))
        };
        self.with_xfrm(flush).await.context("cannot flush the IPsec states and policies")
    }

    async fn with_xfrm<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Xfrm) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(move || Ok(work(&Xfrm::open()?)?)).await
    }
}
