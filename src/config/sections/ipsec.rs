//! Which IPsec daemon runs, and its options.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use crate::config::{
    device_driver::{self, DriverKind, IpsecDaemon},
    error::Error,
    values::Values,
};

#[derive(Clone, Debug, PartialEq)]
pub struct IpsecOptions {
    pub daemon: IpsecDaemon,
    pub config_base_dir: PathBuf,
    pub state_path: PathBuf,
    /// An interval of zero means that the tunnels are never polled.
    pub status_check_interval: Duration,
    pub detailed_logging: bool,
    pub strongswan_config_area: PathBuf,
    pub templates: TemplatePaths,
    pub pluto: PlutoOptions,
    pub strict_proposals: bool,
    pub split_narrowed_selectors: bool,
    pub force_udp_encapsulation: bool,
}

/// The operator's own templates for the selected daemon. The Python package's do not count.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TemplatePaths {
    pub ipsec_conf: Option<PathBuf>,
    pub ipsec_secrets: Option<PathBuf>,
    pub strongswan_conf: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlutoOptions {
    pub shutdown_check_timeout: Duration,
    pub shutdown_check_retries: u32,
    pub shutdown_check_back_off: f64,
}

pub(in crate::config) fn options(
    values: &Values,
    pinned: Option<DriverKind>,
    warnings: &mut Vec<String>,
) -> Result<IpsecOptions, Error> {
    let daemon = match pinned {
        Some(DriverKind::Vici | DriverKind::Starter) => IpsecDaemon::StrongSwan,
        Some(DriverKind::Libreswan) => IpsecDaemon::Libreswan,
        None => device_driver::daemon(values, warnings)?,
    };
    let templates = templates(values, daemon)?;
    if pinned == Some(DriverKind::Vici) {
        refuse_templates(values, &templates)?;
    }
    Ok(IpsecOptions {
        daemon,
        state_path: values.get("DEFAULT", "state_path").required_path()?,
        config_base_dir: values.get("ipsec", "config_base_dir").required_path()?,
        status_check_interval: values.get("ipsec", "ipsec_status_check_interval").seconds_or_zero()?,
        detailed_logging: values.get("ipsec", "enable_detailed_logging").is_on(),
        strongswan_config_area: values.get("strongswan", "default_config_area").required_path()?,
        templates,
        pluto: PlutoOptions {
            shutdown_check_timeout: values.get("pluto", "shutdown_check_timeout").seconds_or_zero()?,
            shutdown_check_retries: values.get("pluto", "shutdown_check_retries").within(0..=1000)?,
            shutdown_check_back_off: values.get("pluto", "shutdown_check_back_off").float(),
        },
        strict_proposals: values.get("vpnagent", "strict_proposals").is_on(),
        split_narrowed_selectors: values.get("vpnagent", "split_narrowed_selectors").is_on(),
        force_udp_encapsulation: values.get("vpnagent", "force_udp_encapsulation").is_on(),
    })
}

/// The VICI driver renders no template, so it would drop the operator's settings in silence.
fn refuse_templates(values: &Values, templates: &TemplatePaths) -> Result<(), Error> {
    let options = [
        ("ipsec_config_template", &templates.ipsec_conf),
        ("ipsec_secret_template", &templates.ipsec_secrets),
        ("strongswan_config_template", &templates.strongswan_conf),
    ];
    let Some((name, _)) = options.into_iter().find(|(_, path)| path.is_some()) else { return Ok(()) };
    let template = values.get("strongswan", name);
    Err(values.get("vpnagent", "driver").refuse(format!(
        "the vici driver uses no templates, but {} is set ({}); remove that option, or choose starter or auto",
        template.title(),
        template.resolved.origin
    )))
}

fn templates(values: &Values, daemon: IpsecDaemon) -> Result<TemplatePaths, Error> {
    let group = if daemon == IpsecDaemon::StrongSwan { "strongswan" } else { "libreswan" };
    let own = |name, stock_name: &str| -> Result<_, Error> {
        let stock = Path::new("neutron_vpnaas/services/vpn/device_drivers/template");
        // Up to 2026.1, Libreswan's are in Openswan's folder.
        let stock = [group, "openswan"].map(|folder| stock.join(folder).join(stock_name));
        Ok(values.get(group, name).path()?.filter(|path| !stock.iter().any(|stock| path.ends_with(stock))))
    };
    Ok(TemplatePaths {
        ipsec_conf: own("ipsec_config_template", "ipsec.conf.template")?,
        ipsec_secrets: own("ipsec_secret_template", "ipsec.secret.template")?,
        strongswan_conf: match daemon {
            IpsecDaemon::StrongSwan => own("strongswan_config_template", "strongswan.conf.template")?,
            IpsecDaemon::Libreswan => None,
        },
    })
}
