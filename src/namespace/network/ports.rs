//! Gets a Neutron port's device into the namespace and onto the integration bridge.

use std::{os::fd::AsRawFd, time::Duration};

use anyhow::{Context, Result, bail};
use rtnetlink::{
    Handle, LinkUnspec, LinkVeth,
    packet_route::link::{InfoData, InfoVeth},
};
use tokio::time::{Instant, sleep};

use super::{
    apply, observe,
    plan::{Link, Step},
    rtnl,
};
use crate::{
    config::PortOptions,
    model::{Port, PortId},
    namespace::{
        netns::Namespace,
        processes::{Launch, find_program},
    },
    ovsdb::{PlugRequest, Switch, SwitchPort},
    retry::Backoff,
};

/// Operators name this logger in `default_log_levels`, so it does not follow the module's path.
const LOGGER: &str = "neutron_ovn_vpn_agent::namespace::ports";

pub const EXTERNAL: &str = "vg";
pub const INTERNAL: &str = "vr";
const OUTER_END: &str = "tap";
/// How much of the port id Neutron's 14 characters leave after `vg` or `vr`.
const ID_CHARACTERS: usize = 12;
const SWITCH_DEADLINE: Duration = Duration::from_secs(20);

pub fn device_name(prefix: &str, id: PortId) -> String {
    format!("{prefix}{}", &id.to_string()[..ID_CHARACTERS])
}

/// The host's end of the veth pair whose inner end is `device`, if that is one of our names.
pub fn outer_name(device: &str) -> Option<String> {
    let id = device.strip_prefix(EXTERNAL).or(device.strip_prefix(INTERNAL))?;
    (id.len() == ID_CHARACTERS).then(|| format!("{OUTER_END}{id}"))
}

#[derive(Debug, PartialEq)]
enum Action {
    /// Whichever kind exists is adopted, whatever `ovs_use_veth` says.
    KeepVeth,
    KeepInternal,
    /// Open vSwitch has made the device, or made it again, in the host's namespace.
    MoveIn,
    CreateVeth,
    CreateInternal,
}

fn decide(inside: Option<&Link>, in_host: bool, row: Option<&SwitchPort>, use_veth: bool) -> Action {
    let is_served = row.is_some_and(|row| row.internal && row.on_bridge && row.failed.is_none());
    match inside {
        Some(link) if link.veth => Action::KeepVeth,
        _ if is_served && in_host => Action::MoveIn,
        Some(_) if is_served => Action::KeepInternal,
        _ if use_veth => Action::CreateVeth,
        _ => Action::CreateInternal,
    }
}

pub struct Ports<'a> {
    pub switch: &'a Switch,
    pub options: &'a PortOptions,
    pub namespace: &'a Namespace,
    pub host: &'a Handle,
    pub inside: &'a Handle,
}

impl Ports<'_> {
    /// `link` is the device as the namespace has it now.
    pub async fn plug(&self, name: &str, link: Option<&Link>, port: &Port, mtu: u32) -> Result<()> {
        let outer = outer_name(name).context("not a port's name")?;
        let request = |name: &str, internal, replace| {
            let id = port.id;
            let mac = port.mac;
            let router = self.namespace.router();
            self.switch.plug(PlugRequest { name: name.into(), id, mac, router, internal, mtu, replace })
        };
        let in_host = observe::link(self.host, name).await?.is_some();
        let action = decide(link, in_host, self.switch.port(name)?.as_ref(), self.options.use_veth);
        if !matches!(action, Action::KeepVeth | Action::KeepInternal) {
            tracing::info!(target: LOGGER, device = name, port = %port.id, "plugging a port");
            if let Some(link) = link {
                rtnl::in_turn(self.inside.link().del(link.index).execute()).await?;
            }
        }
        match action {
            Action::KeepInternal => request(name, true, false).await?,
            Action::MoveIn => {
                request(name, true, false).await?;
                self.move_in(name).await?;
            }
            Action::CreateInternal => {
                self.remove_from_host(&outer).await?;
                request(name, true, true).await?;
                self.move_in(name).await?;
            }
            Action::KeepVeth => {
                self.prepare_veth(name, &outer, mtu, link.is_some_and(|link| link.up)).await?;
                let has_failed = self.switch.port(&outer)?.is_some_and(|row| row.failed.is_some());
                request(&outer, false, has_failed).await?;
            }
            Action::CreateVeth => {
                // The row goes too: Open vSwitch would go on listening to the old device.
                self.remove_from_host(name).await?;
                self.remove_from_host(&outer).await?;
                let peer =
                    LinkUnspec::new_with_name(name).setns_by_fd(self.namespace.file().as_raw_fd()).build();
                let pair = LinkVeth::new(&outer, name).set_info_data(InfoData::Veth(InfoVeth::Peer(peer)));
                self.host.link().add(pair.build()).execute().await?;
                self.prepare_veth(name, &outer, mtu, false).await?;
                request(&outer, false, false).await?;
            }
        }
        Ok(())
    }

    /// Removes a device of the namespace that belongs to none of the router's present ports.
    pub async fn unplug(&self, link: &Link) -> Result<()> {
        tracing::info!(target: LOGGER, device = link.name, "unplugging a port that the router no longer has");
        for name in outer_name(&link.name).iter().chain([&link.name]) {
            self.switch.unplug(name).await?;
        }
        delete_link(self.inside, &link.name).await
    }

    async fn remove_from_host(&self, name: &str) -> Result<()> {
        if self.switch.port(name)?.is_some() {
            self.switch.unplug(name).await?;
        }
        delete_link(self.host, name).await
    }

    /// Waits for ovs-vswitchd, which fails a port whose device leaves before it is set up.
    async fn move_in(&self, name: &str) -> Result<()> {
        let deadline = Instant::now() + SWITCH_DEADLINE;
        let mut pause = Backoff::exact(Duration::from_millis(2), Duration::from_millis(20));
        let link = loop {
            let row = self.switch.port(name)?.context("it was removed from the bridge")?;
            if let Some(reason) = row.failed {
                bail!("Open vSwitch cannot create it: {reason}");
            }
            if row.attached
                && let Some(link) = observe::link(self.host, name).await?
            {
                break link;
            }
            if Instant::now() > deadline {
                bail!("ovs-vswitchd has not created it; is it running?");
            }
            sleep(pause.next_delay()).await;
        };
        let change = LinkUnspec::new_with_index(link.index).setns_by_fd(self.namespace.file().as_raw_fd());
        Ok(rtnl::in_turn(self.host.link().set(change.build()).execute()).await?)
    }

    /// The inner end comes up last of all, so one that is up has had its offloads switched off.
    async fn prepare_veth(&self, inner: &str, outer: &str, mtu: u32, inner_is_up: bool) -> Result<()> {
        if self.options.userspace_datapath && !inner_is_up {
            // That datapath does not complete checksums.
            let ethtool = find_program("ethtool").context("veth ports on a netdev datapath need ethtool")?;
            Launch::new(ethtool)
                .args(["-K", inner, "rx", "off", "tx", "off"])
                .run(self.namespace, b"")
                .await?;
        }
        let link = observe::link(self.host, outer).await?.with_context(|| format!("{outer} is missing"))?;
        if link.mtu != mtu {
            apply::perform(self.host, Step::SetMtu(link.index, mtu)).await?;
        }
        if !link.up {
            apply::suppress_link_local(self.host, link.index).await;
            apply::perform(self.host, Step::SetUp(link.index)).await?;
        }
        Ok(())
    }
}

pub async fn delete_link(netlink: &Handle, name: &str) -> Result<()> {
    let Some(link) = observe::link(netlink, name).await? else { return Ok(()) };
    match rtnl::in_turn(netlink.link().del(link.index).execute()).await {
        // Open vSwitch may be removing it right now, and only it can remove the kernel's internal ports.
        Err(rtnetlink::Error::NetlinkError(error))
            if [nix::libc::ENODEV, nix::libc::EOPNOTSUPP].contains(&-error.raw_code()) =>
        {
            Ok(())
        }
        deleted => deleted.with_context(|| format!("cannot delete {name}")),
    }
}

#[cfg(test)]
mod tests {
    use super::{Action::*, *};

    const PORT: &str = "79430522-8ea1-4e70-9eb3-4b703215a0d4";

    #[test]
    fn devices_are_named_as_the_python_agent_names_them() {
        let name = device_name(EXTERNAL, PORT.parse().unwrap());
        assert_eq!(name, "vg79430522-8ea");
        assert_eq!(outer_name(&name).unwrap(), "tap79430522-8ea");
        assert_eq!((outer_name("lo"), outer_name("vrf0")), (None, None));
    }

    #[test]
    fn what_exists_is_adopted_and_what_is_broken_is_made_anew() {
        let tap = Link::default();
        let veth = Link { veth: true, ..Link::default() };
        let row = SwitchPort {
            name: "vg".into(),
            id: PORT.parse().unwrap(),
            router: None,
            internal: true,
            on_bridge: true,
            attached: true,
            bound: true,
            failed: None,
        };
        let failed = SwitchPort { failed: Some("no such device".into()), ..row.clone() };
        let table = [
            (None, false, None, false, CreateInternal),
            (None, false, None, true, CreateVeth),
            (Some(&veth), false, None, false, KeepVeth),
            (Some(&tap), false, Some(&row), true, KeepInternal),
            (Some(&tap), true, Some(&row), false, MoveIn),
            (None, true, Some(&row), true, MoveIn),
            (None, false, Some(&row), false, CreateInternal),
            (Some(&tap), false, None, false, CreateInternal),
            (Some(&tap), false, Some(&failed), false, CreateInternal),
        ];
        for (number, (inside, in_host, row, use_veth, action)) in table.into_iter().enumerate() {
            assert_eq!(decide(inside, in_host, row, use_veth), action, "row {number}");
        }
    }
}
