//! How a router's two ports are made.

use crate::config::{error::Error, values::Values};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortOptions {
    pub use_veth: bool,
    pub userspace_datapath: bool,
    /// With `None`, the MTU is derived from the chassis's tunnel interface.
    pub transit_mtu: Option<u32>,
}

pub(in crate::config) fn options(values: &Values) -> Result<PortOptions, Error> {
    let driver = values.get("DEFAULT", "interface_driver");
    if !matches!(driver.line()?, "openvswitch" | "neutron.agent.linux.interface.OVSInterfaceDriver") {
        return Err(driver.unexpected("openvswitch, the only driver that works with OVN"));
    }
    let mtu = values.get("vpnagent", "transit_mtu");
    let transit_mtu = match mtu.integer() {
        0 => None,
        _ => Some(mtu.within(576..=65535)?),
    };
    Ok(PortOptions {
        use_veth: values.get("DEFAULT", "ovs_use_veth").is_on(),
        userspace_datapath: values.get("OVS", "datapath_type").text() == "netdev",
        transit_mtu,
    })
}
