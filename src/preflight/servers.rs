//! Whether each server answers. Nothing is declared, registered or fetched, so the running agent is not disturbed.

use std::time::Duration;

use tokio::{sync::mpsc, time::timeout};

use super::Finding;
use crate::{
    config::{Additions, Config},
    model::{OvnRelease, Profile, SwitchEvent},
    ovsdb::{Switch, southbound::Southbound},
    rpc,
};

const DEADLINE: Duration = Duration::from_secs(5);
const SILENT: &str = "it does not answer";

pub async fn check(config: &Config, additions: &Additions) -> Vec<Finding> {
    let databases = async {
        if additions.profile == Profile::L3 {
            return Vec::new();
        }
        match chassis_name(config).await {
            Ok(name) => {
                let mut findings = vec![Finding::ok("Open vSwitch", format!("the chassis is {name}"))];
                findings.extend(southbound(config, &name).await);
                findings
            }
            Err(why) => {
                vec![Finding::failed("Open vSwitch", why, "Check [ovs] ovsdb_connection, and its system-id.")]
            }
        }
    };
    let (mut findings, brokers) =
        tokio::join!(databases, rpc::try_brokers(&config.rpc, additions.skips_name_check));
    let is_attended = brokers.iter().filter_map(|(_, outcome)| outcome.clone().ok()).max();
    findings.extend(brokers.into_iter().map(|(broker, outcome)| match outcome {
        Ok(_) => Finding::ok("RabbitMQ", format!("{broker} takes the login")),
        Err(why) => Finding::failed(
            "RabbitMQ",
            format!("{broker}: {why}"),
            "Check transport_url and the TLS options.",
        ),
    }));
    findings.extend(is_attended.map(|is_attended| match is_attended {
        true => Finding::ok("Neutron", "its RPC server takes VPN calls"),
        false => Finding::failed(
            "Neutron",
            "nothing consumes ipsec_driver",
            "Start its RPC server, with the VPNaaS plugin.",
        ),
    }));
    findings
}

async fn chassis_name(config: &Config) -> Result<String, String> {
    let (sender, mut events) = mpsc::unbounded_channel();
    let (switch, task) = Switch::start(config.switch.clone(), sender);
    let mut chassis = switch.chassis();
    let named = async {
        tokio::select! {
            () = task => None,
            name = chassis.wait_for(Option::is_some) => name.ok()?.clone(),
        }
    };
    timeout(DEADLINE, named).await.ok().flatten().ok_or_else(|| {
        let cause = |event| match event {
            SwitchEvent::Disconnected(cause) => Some(cause),
            SwitchEvent::Connected { .. } => Some("it has no system-id".into()),
            SwitchEvent::Port { .. } => None,
        };
        std::iter::from_fn(|| events.try_recv().ok()).filter_map(cause).last().unwrap_or(SILENT.into())
    })
}

async fn southbound(config: &Config, chassis: &str) -> Vec<Finding> {
    const SUBJECT: &str = "Southbound";
    let (mut database, mut cause) = (Southbound::new(&config.southbound, chassis), SILENT.to_owned());
    let Ok(link) = timeout(DEADLINE, database.connect(|why| cause = why)).await else {
        return vec![Finding::failed(SUBJECT, cause, "Check [ovn] ovn_sb_connection and its TLS files.")];
    };
    let name = match link.rows().private.and_then(|private| private.chassis).map(|chassis| chassis.hostname) {
        None => Finding::failed(SUBJECT, format!("it has no chassis {chassis}"), "Start ovn-controller."),
        Some(name) if name == config.host => {
            Finding::ok(SUBJECT, format!("Neutron knows the chassis as {name}"))
        }
        Some(name) => Finding::failed(
            SUBJECT,
            format!("[DEFAULT] host is {:?}, but Neutron knows this chassis as {name:?}", config.host),
            "Set host to that name.",
        ),
    };
    let mut findings = vec![name];
    if let Some(fault) = link.ovn_release().and_then(|release| release.arp_fault()) {
        findings.push(Finding::warning("OVN", fault, OvnRelease::ARP_REMEDY));
    }
    findings
}
