//! What the kernel can do. Each trial is made in a network namespace that has no name and ends with its thread.

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::Finding;
use crate::{
    model::Profile,
    namespace::{self, find_program},
};

const FILTER: &str = "type filter hook forward priority 0; rt ipsec missing meta ipsec missing tcp option maxseg size set 1300";
const NAT: &str = "type nat hook postrouting priority 99; ct zone 1 snat ip to ip saddr";
const OPTIONAL: [(&str, &str); 2] = [
    (
        "type filter hook prerouting priority 0; meta l4proto udp tproxy to :1",
        "nft_tproxy, or tunnels through NAT pause while a daemon is replaced",
    ),
    (
        "type filter hook input priority 0; queue num 0 bypass",
        "nft_queue, or a new SA may lose its first packet",
    ),
];

pub async fn check(profile: Profile) -> Vec<Finding> {
    let trials = namespace::in_scratch_namespace(move || Ok([firewall(profile), vec![algorithms()]]));
    match trials.await {
        Ok(findings) => findings.into_iter().flatten().collect(),
        Err(error) => {
            vec![Finding::failed("kernel", format!("{error:#}"), "Allow this process to make namespaces.")]
        }
    }
}

fn firewall(profile: Profile) -> Vec<Finding> {
    let mut needed = [FILTER].into_iter().chain((profile == Profile::L3).then_some(NAT));
    if let Err(error) = needed.try_for_each(try_chain) {
        return vec![Finding::failed(
            "nft",
            format!("{error:#}"),
            "Install nftables, and the kernel's nf_tables modules.",
        )];
    }
    let lacking = OPTIONAL.into_iter().filter_map(|(chain, module)| {
        Some(Finding::warning(
            "nft",
            format!("{:#}", try_chain(chain).err()?),
            &format!("Install the kernel's {module}."),
        ))
    });
    [Finding::ok("nft", "the firewall's rules load")].into_iter().chain(lacking).collect()
}

fn try_chain(chain: &str) -> Result<()> {
    let mut command = Command::new(find_program("nft").context("nft is not installed")?);
    let mut nft = command.args(["-f", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    // If nft has ended early, its own words say more than the closed pipe.
    let _ = nft
        .stdin
        .take()
        .map(|mut input| write!(input, "flush ruleset\ntable inet trial {{ chain c {{ {chain}; }}; }}\n"));
    let output = nft.wait_with_output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default()
    );
    Ok(())
}

fn algorithms() -> Finding {
    const SUBJECT: &str = "kernel";
    match namespace::missing_algorithms(|_| true) {
        Ok(missing) if missing.is_empty() => {
            Finding::ok(SUBJECT, "it takes an SA with each of the API's algorithms")
        }
        Ok(missing) => Finding::warning(
            SUBJECT,
            format!("IPsec does not work with {}", missing.join(", ")),
            "Connections with such an IPsec policy fail. Install the kernel's modules for them.",
        ),
        Err(error) => Finding::failed(
            SUBJECT,
            format!("it takes no ESP SA: {error}"),
            "Install its xfrm_user and esp4 modules, unless the daemon is set to encrypt by itself.",
        ),
    }
}

pub fn security_modules() -> Vec<Finding> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    confinements(&read("/sys/kernel/security/apparmor/profiles"), &read("/sys/fs/selinux/enforce"))
}

fn confinements(apparmor_profiles: &str, selinux_mode: &str) -> Vec<Finding> {
    let enforced = apparmor_profiles.lines().filter_map(|line| line.strip_suffix(" (enforce)"));
    let is_ours = |profile: &&str| ["charon", "stroke", "pluto"].iter().any(|name| profile.ends_with(name));
    let mut findings = Vec::new();
    for profile in enforced.filter(is_ours) {
        let remedy = "Debian's own works, if charon's settings are in /etc/strongswan.d. `dmesg` shows what it refuses.";
        findings.push(Finding::warning("AppArmor", format!("the profile {profile} is enforced"), remedy));
    }
    if selinux_mode.trim() == "1" {
        let remedy = "The agent is untested with it; after the first start, read `ausearch -m avc`.";
        findings.push(Finding::warning("SELinux", "it is enforcing", remedy));
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_enforced_on_the_daemons_is_named() {
        let profiles =
            "/usr/lib/ipsec/charon (enforce)\n/usr/lib/ipsec/stroke (complain)\ntcpdump (enforce)\n";
        let subjects =
            |profiles, mode| Vec::from_iter(confinements(profiles, mode).iter().map(|each| each.subject));
        assert_eq!(subjects(profiles, "0"), ["AppArmor"]);
        assert_eq!(subjects("", "1"), ["SELinux"]);
        assert!(subjects("", "").is_empty());
    }
}
