//! The IPsec daemon that is installed.

use std::sync::Arc;

use super::Finding;
use crate::{
    config::{Additions, Config},
    drivers::AnyDriver,
};

const SUBJECT: &str = "daemon";

pub fn check(config: &Config, additions: &Additions) -> Vec<Finding> {
    let driver = match AnyDriver::new(&config.ipsec, additions, Arc::new(|_, _| {})) {
        Ok(driver) => driver,
        Err(error) => {
            return vec![Finding::failed(
                SUBJECT,
                format!("{error:#}"),
                "Install it, or choose another driver.",
            )];
        }
    };
    let installed = match driver.installed() {
        Ok(installed) => installed,
        Err(error) => return vec![Finding::failed(SUBJECT, format!("{error:#}"), "Install it again.")],
    };
    let mut findings = vec![Finding::ok(SUBJECT, &installed.description)];
    if !installed.missing_plugins.is_empty() {
        let fault = format!("these plugins are missing: {}", installed.missing_plugins.join(", "));
        let remedy = "Connections that need one are ERROR. Debian has them in libstrongswan-standard-plugins and \
                      libstrongswan-extra-plugins.";
        findings.push(Finding::warning(SUBJECT, fault, remedy));
    }
    if installed.lacks_ikev1 {
        let remedy =
            "IKEv1 connections are ERROR. Move them to IKEv2 first, or install a build that has IKEv1.";
        findings.push(Finding::warning(SUBJECT, "it was built without IKEv1", remedy));
    }
    findings
}
