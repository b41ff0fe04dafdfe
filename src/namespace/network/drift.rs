//! Notices changes to a namespace between passes, without polling it.

use std::{fs, os::unix::fs::MetadataExt, time::Duration};

use anyhow::{Context, Result};
use nix::libc;
use rtnetlink::sys::{
    AsyncSocket, AsyncSocketExt, SocketAddr, TokioSocket,
    protocols::{NETLINK_NETFILTER, NETLINK_ROUTE},
};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::{model::Profile, namespace::netns::Namespace, retry::next_beat};

const IPV4_GROUPS: [u32; 4] =
    [libc::RTNLGRP_LINK, libc::RTNLGRP_IPV4_IFADDR, libc::RTNLGRP_IPV4_ROUTE, libc::RTNLGRP_IPV4_NETCONF];
const IPV6_GROUPS: [u32; 3] =
    [libc::RTNLGRP_IPV6_IFADDR, libc::RTNLGRP_IPV6_ROUTE, libc::RTNLGRP_IPV6_NETCONF];
/// This pause lets a burst of changes end, and limits the rate if something keeps undoing our work.
const QUIET_PERIOD: Duration = Duration::from_millis(500);
/// In the L3 agent's namespaces, a change may be an HA router's address arriving.
const SHARED_QUIET_PERIOD: Duration = Duration::from_millis(50);

/// A watch's sockets keep its namespace alive, so drop it before removing or replacing the namespace.
pub struct DriftWatch {
    inode: u64,
    _task: AbortOnDropHandle<()>,
}

impl DriftWatch {
    /// Calls `notify` after any change to links, addresses, routes, forwarding or the firewall, and when
    /// the namespace loses its name. Messages are not read: the pass that follows looks for itself.
    pub async fn start(
        namespace: &Namespace,
        ipv6: bool,
        notify: impl Fn() + Send + 'static,
    ) -> Result<Self> {
        let groups = [&IPV4_GROUPS[..], if ipv6 { &IPV6_GROUPS } else { &[] }].concat();
        let open = move || {
            Ok((
                listen(NETLINK_ROUTE, &groups)?,
                listen(NETLINK_NETFILTER, &[libc::NFNLGRP_NFTABLES as u32])?,
            ))
        };
        let (routing, firewall) = namespace.run(open).await.context("cannot watch for changes")?;
        let path = namespace.path();
        let quiet_period =
            if namespace.profile() == Profile::L3 { SHARED_QUIET_PERIOD } else { QUIET_PERIOD };
        let inode = namespace.inode();
        let task = tokio::spawn(async move {
            loop {
                tokio::select! {
                    () = any_message(&routing) => {}
                    () = any_message(&firewall) => {}
                    // The name is a mount of nsfs in /run, so looking at it waits for no disk.
                    () = next_beat() => if fs::metadata(&path).is_ok_and(|file| file.ino() == inode) {
                        continue;
                    }
                }
                sleep(quiet_period).await;
                drain(&routing);
                drain(&firewall);
                notify();
            }
        });
        Ok(Self { inode, _task: AbortOnDropHandle::new(task) })
    }

    pub fn is_of(&self, namespace: &Namespace) -> bool {
        self.inode == namespace.inode()
    }
}

fn listen(protocol: isize, groups: &[u32]) -> std::io::Result<TokioSocket> {
    let mut listener = TokioSocket::new(protocol)?;
    let socket = listener.socket_mut();
    socket.bind(&SocketAddr::new(0, 0))?;
    socket.set_no_enobufs(true)?;
    groups.iter().try_for_each(|&group| socket.add_membership(group))?;
    Ok(listener)
}

async fn any_message(socket: &TokioSocket) {
    let _ = socket.recv(&mut &mut [0u8; 16][..]).await;
}

fn drain(socket: &TokioSocket) {
    while socket.socket_ref().recv(&mut &mut [0u8; 16][..], 0).is_ok() {}
}
