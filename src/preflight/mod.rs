//! `check-config --host`: whether this chassis has what the agent needs. It changes nothing.

mod daemon;
mod kernel;
mod servers;

use crate::{
    config::{Additions, Config},
    logging::escape,
    runtime::host,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Grade {
    Ok,
    /// The agent runs, but some connections or abilities may not.
    Warning,
    Failed,
}

#[derive(Debug)]
pub struct Finding {
    subject: &'static str,
    grade: Grade,
    text: String,
}

impl Finding {
    fn ok(subject: &'static str, text: impl ToString) -> Self {
        Self { subject, grade: Grade::Ok, text: text.to_string() }
    }

    fn warning(subject: &'static str, fault: impl ToString, remedy: &str) -> Self {
        Self { subject, grade: Grade::Warning, text: format!("{}. {remedy}", fault.to_string()) }
    }

    fn failed(subject: &'static str, fault: impl ToString, remedy: &str) -> Self {
        Self { grade: Grade::Failed, ..Self::warning(subject, fault, remedy) }
    }
}

/// Returns the report, and how many checks have failed.
pub async fn check(config: &Config, additions: &Additions) -> (String, usize) {
    let capabilities = host::check_capabilities();
    let mut findings = vec![match &capabilities {
        Ok(()) => Finding::ok("capabilities", "all that are needed"),
        Err(error) => {
            Finding::failed("capabilities", error, "Run this as root, or with the agent's capabilities.")
        }
    }];
    findings.extend(daemon::check(config, additions));
    if capabilities.is_ok() {
        findings.extend(kernel::check(additions.profile).await);
    }
    findings.extend(kernel::security_modules());
    findings.extend(servers::check(config, additions).await);

    let line = |Finding { subject, grade, text }: &Finding| {
        let word = match grade {
            Grade::Ok => "ok",
            Grade::Warning => "warning",
            Grade::Failed => "FAILED",
        };
        format!("  {word:<8}{subject}: {}\n", escape(text))
    };
    let failures = findings.iter().filter(|finding| finding.grade == Grade::Failed).count();
    (format!("\nThis host:\n{}", findings.iter().map(line).collect::<String>()), failures)
}
