//! The kernel's IPsec SAs and policies in a namespace.
//!
//! The two requests have next to no payload, so netlink-packet-xfrm's message types would save no code.

use std::io;

use anyhow::{Context, Result};
use rtnetlink::{packet_core::NLM_F_ACK, sys::protocols::NETLINK_XFRM};

use super::{netlink, netns::Namespace};

const XFRM_MSG_FLUSHSA: u16 = 0x1c;
const XFRM_MSG_FLUSHPOLICY: u16 = 0x1d;
const IPSEC_PROTO_ANY: u8 = 255;

impl Namespace {
    /// Drops every IPsec SA and policy. They outlive a killed daemon and would confuse the next.
    pub async fn flush_ipsec(&self) -> Result<()> {
        self.run(|| flush().context("cannot flush the IPsec states and policies")).await
    }
}

fn flush() -> io::Result<()> {
    netlink::exchange(NETLINK_XFRM, XFRM_MSG_FLUSHSA, NLM_F_ACK, &[IPSEC_PROTO_ANY, 0, 0, 0])?;
    netlink::exchange(NETLINK_XFRM, XFRM_MSG_FLUSHPOLICY, NLM_F_ACK, &[])?;
    Ok(())
}
