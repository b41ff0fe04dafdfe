//! The kernel's IPsec SAs and policies in a namespace.

pub(super) mod replies;
mod socket;

use anyhow::{Context, Result};
use netlink_packet_xfrm::{IPSEC_PROTO_ANY, XfrmMessage, policy, state};

use self::socket::Xfrm;
use super::netns::Namespace;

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
