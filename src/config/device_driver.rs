//! The daemons and drivers, and which of them the class names in `vpn_device_driver` select.

use super::{error::Error, values::Values};
use crate::model::Profile;

const PACKAGE: &str = "neutron_vpnaas.services.vpn.device_drivers.";
const EXPECTED: &str = "OvnStrongSwanDriver or OvnLibreSwanDriver, of neutron_vpnaas.services.vpn.device_drivers.ovn_ipsec, \
                        or beside the L3 agent strongswan_ipsec.StrongSwanDriver or libreswan_ipsec.LibreSwanDriver";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpsecDaemon {
    StrongSwan,
    Libreswan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DriverKind {
    Vici,
    Starter,
    Libreswan,
}

struct Class {
    profile: Profile,
    daemon: IpsecDaemon,
    /// The class that takes the place of one that no longer exists.
    successor: Option<&'static str>,
}

fn class(name: &str) -> Option<Class> {
    use IpsecDaemon::{Libreswan, StrongSwan};
    use Profile::{L3, Ovn};

    let name = name.strip_prefix(PACKAGE).unwrap_or(name);
    let (profile, daemon, successor) =
        match name.strip_prefix("ovn_ipsec.").unwrap_or(name).to_ascii_lowercase().as_str() {
            "ovnstrongswandriver" | "strongswan" => (Ovn, StrongSwan, None),
            "ovnlibreswandriver" | "libreswan" => (Ovn, Libreswan, None),
            "strongswan_ipsec.strongswandriver" | "fedora_strongswan_ipsec.fedorastrongswandriver" => {
                (L3, StrongSwan, None)
            }
            "libreswan_ipsec.libreswandriver" => (L3, Libreswan, None),
            // puppet-neutron still writes these names, on hosts that have Libreswan.
            "ovnopenswandriver" => (Ovn, Libreswan, Some("OvnLibreSwanDriver")),
            "ipsec.openswandriver" => (L3, Libreswan, Some("LibreSwanDriver")),
            _ => return None,
        };
    Some(Class { profile, daemon, successor })
}

/// Unknown names are left to `daemon`, since a pinned driver does not need them.
pub(super) fn profile(values: &Values) -> Result<Profile, Error> {
    let setting = values.get("vpnagent", "vpn_device_driver");
    let mut profiles = setting.list().iter().filter_map(|name| class(name)).map(|class| class.profile);
    let first = profiles.next().unwrap_or_default();
    if profiles.any(|other| other != first) {
        return Err(setting.refuse(
            "both an OVN driver and one of the L3 agent's are named, and the agent serves one kind of router; \
             this option collects its values from every file, so remove one",
        ));
    }
    Ok(first)
}

pub(super) fn daemon(values: &Values, warnings: &mut Vec<String>) -> Result<IpsecDaemon, Error> {
    let setting = values.get("vpnagent", "vpn_device_driver");
    let mut chosen = None;
    for name in setting.list() {
        let Class { daemon, successor, .. } =
            class(name).ok_or_else(|| setting.unexpected_item(EXPECTED, name))?;
        if let Some(successor) = successor {
            let gone = successor.replace("Libre", "Open");
            warnings.push(setting.refuse(format!("{gone} no longer exists; using {successor}")).to_string());
        }
        if chosen.is_some_and(|earlier| earlier != daemon) {
            return Err(setting.refuse(
                "both strongSwan and Libreswan are named, and only one can serve a router; this option \
                 collects its values from every file, so remove one",
            ));
        }
        chosen = Some(daemon);
    }
    Ok(chosen.unwrap_or(IpsecDaemon::StrongSwan))
}

/// Returns why the agent must not run, if the L3 agent's files still load the extension that it replaces.
pub(super) fn loaded_extension(values: &Values, profile: Profile) -> Option<String> {
    let setting = values.get("AGENT", "extensions");
    let why = "the L3 agent loads the vpnaas extension, and two owners would fight over each tunnel; take vpnaas \
               out of this list and stop the L3 agent, then start this agent, and then the L3 agent";
    let is_loaded = profile == Profile::L3 && setting.list().iter().any(|name| name == "vpnaas");
    is_loaded.then(|| setting.refuse(why).to_string())
}

/// Returns a warning for each option that is on, and means nothing beside the L3 agent.
pub(super) fn idle_options(values: &Values) -> impl Iterator<Item = String> {
    let options = [
        ("restore_from_disk", "it has no effect, because the L3 agent needs Neutron to set a router up"),
        ("automatic_failover", "it has no effect, because the L3 agent's HA routers fail over by themselves"),
    ];
    options.into_iter().filter_map(|(name, why)| {
        let setting = values.get("vpnagent", name);
        setting.is_on().then(|| setting.refuse(why).to_string())
    })
}
