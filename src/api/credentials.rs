//! Who we are to Keystone and where Neutron is, read from keystoneauth's option names. No I/O.

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use serde_json::{Value, json};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[rustfmt::skip]
pub const OPTION_NAMES: [&str; 28] = [
    "auth_type", "auth_url", "endpoint_override", "valid_interfaces", "interface", "region_name", "timeout",
    "cafile", "certfile", "keyfile", "insecure",
    "username", "user_id", "user_domain_name", "user_domain_id", "password",
    "project_name", "project_id", "project_domain_name", "project_domain_id", "system_scope", "trust_id",
    "default_domain_name", "default_domain_id",
    "application_credential_id", "application_credential_name", "application_credential_secret", "endpoint",
];

#[derive(Clone, PartialEq)]
pub struct Credentials {
    /// This is `None` for a Neutron without Keystone.
    pub(super) login: Option<Login>,
    pub(super) endpoint_override: Option<Url>,
    /// The catalog's interfaces, in order of preference.
    pub(super) interfaces: Vec<String>,
    pub(super) region: Option<String>,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) certificate: Option<PathBuf>,
    pub(super) key: Option<PathBuf>,
    pub(super) is_insecure: bool,
    pub(super) timeout: Duration,
}

#[derive(Clone, PartialEq)]
pub(super) struct Login {
    pub url: Url,
    /// The body of the request for a token. It holds the password.
    pub request: Value,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// An error names an option, and never quotes a value.
struct Options<'a>(&'a BTreeMap<String, String>);

impl Credentials {
    /// `options` has values by the names of `OPTION_NAMES`. An empty one counts as unset.
    pub fn from_options(options: &BTreeMap<String, String>) -> Result<Self> {
        let options = Options(options);
        let (login, endpoint_override) = (options.login()?, options.url("endpoint_override")?);
        let endpoint_override = endpoint_override.or(options.url("endpoint")?);
        ensure!(login.is_some() || endpoint_override.is_some(), "auth_type none needs endpoint_override");
        let interfaces = options.get("valid_interfaces").or(options.get("interface"));
        let interfaces = interfaces.unwrap_or("internal,public").split(',');
        let seconds = |text: &str| Duration::try_from_secs_f64(text.parse().ok().filter(|&s| s > 0.0)?).ok();
        let timeout = options.get("timeout").map_or(Some(DEFAULT_TIMEOUT), seconds);
        Ok(Self {
            login,
            endpoint_override,
            interfaces: interfaces.map(|name| name.trim().trim_end_matches("URL").into()).collect(),
            region: options.get("region_name").map(Into::into),
            ca_file: options.get("cafile").map(Into::into),
            certificate: options.get("certfile").map(Into::into),
            key: options.get("keyfile").map(Into::into),
            is_insecure: options.is_on("insecure")?,
            timeout: timeout.context("timeout must be a positive number of seconds")?,
        })
    }
}

impl Options<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn required(&self, name: &str) -> Result<&str> {
        self.get(name).with_context(|| format!("{name} is missing"))
    }

    fn is_on(&self, name: &str) -> Result<bool> {
        match self.get(name).unwrap_or("false").to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => bail!("{name} must be true or false"),
        }
    }

    /// A password in a URL would reach the log with each error.
    fn url(&self, name: &str) -> Result<Option<Url>> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
        };
        let parse = |text: &str| {
            let url = text.parse().ok().filter(is_plain).filter(|_| !text.contains(char::is_whitespace));
            url.with_context(|| format!("{name} must be an http or https URL, without a user or password"))
        };
        self.get(name).map(parse).transpose()
    }

    fn login(&self) -> Result<Option<Login>> {
        let has_secret = self.get("application_credential_secret").is_some();
        let implied = if has_secret { "v3applicationcredential" } else { "password" };
        let auth = match self.get("auth_type").unwrap_or(implied) {
            "none" => return Ok(None),
            "password" | "v3password" => {
                let mut user = self.reference("user_id", "username", "user")?;
                user["password"] = self.required("password")?.into();
                json!({"identity": {"methods": ["password"], "password": {"user": user}}, "scope": self.scope()?})
            }
            "v3applicationcredential" => json!({"identity": {
                "methods": ["application_credential"],
                "application_credential": self.application_credential()?,
            }}),
            _ => bail!("auth_type must be password, v3applicationcredential or none"),
        };
        let url = self.url("auth_url")?.context("auth_url is missing")?;
        Ok(Some(Login { url, request: json!({"auth": auth}) }))
    }

    fn scope(&self) -> Result<Value> {
        if let Some(trust) = self.get("trust_id") {
            Ok(json!({"OS-TRUST:trust": {"id": trust}}))
        } else if self.get("system_scope").is_some() {
            Ok(json!({"system": {"all": true}}))
        } else {
            Ok(json!({"project": self.reference("project_id", "project_name", "project")?}))
        }
    }

    fn application_credential(&self) -> Result<Value> {
        let secret = self.required("application_credential_secret")?;
        match (self.get("application_credential_id"), self.get("application_credential_name")) {
            (Some(id), _) => Ok(json!({"id": id, "secret": secret})),
            (None, Some(name)) => Ok(
                json!({"name": name, "secret": secret, "user": self.reference("user_id", "username", "user")?}),
            ),
            (None, None) => bail!("application_credential_id is missing"),
        }
    }

    /// Keystone knows a user or a project by its id, or by its name within a domain.
    fn reference(&self, id: &str, name: &str, kind: &str) -> Result<Value> {
        if let Some(id) = self.get(id) {
            return Ok(json!({"id": id}));
        }
        let name = self.required(name)?;
        let places = [(kind, "id"), (kind, "name"), ("default", "id"), ("default", "name")];
        let domain = places.into_iter().find_map(|(owner, field)| {
            self.get(&format!("{owner}_domain_{field}")).map(|value| json!({field: value}))
        });
        Ok(json!({"name": name, "domain": domain.with_context(|| format!("{kind}_domain_name is missing"))?}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWORD: &str = "auth_url=https://keystone/v3 username=vpn user_domain_name=Default password=hunter2 \
        project_name=service project_domain_id=default";

    fn read(text: &str) -> Result<Credentials> {
        let pairs = text.split_whitespace().map(|word| word.split_once('=').unwrap());
        Credentials::from_options(&pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }

    #[test]
    fn each_kind_of_login_asks_keystone_in_its_own_way() {
        let user = json!({"name": "vpn", "domain": {"name": "Default"}});
        let table = [
            ("", "/identity/password/user/domain", json!({"name": "Default"})),
            ("", "/scope", json!({"project": {"name": "service", "domain": {"id": "default"}}})),
            ("user_id=7", "/identity/password/user", json!({"id": "7", "password": "hunter2"})),
            ("project_domain_id= default_domain_name=D", "/scope/project/domain", json!({"name": "D"})),
            ("system_scope=all", "/scope", json!({"system": {"all": true}})),
            (
                "application_credential_name=n application_credential_secret=s",
                "/identity/application_credential",
                json!({"name": "n", "secret": "s", "user": user}),
            ),
        ];
        for (more, pointer, expected) in table {
            let request = read(&format!("{PASSWORD} {more}")).unwrap().login.unwrap().request;
            assert_eq!(request["auth"].pointer(pointer), Some(&expected), "{more}");
        }
        assert!(read("auth_type=none endpoint=http://neutron:9696").unwrap().login.is_none());
    }

    #[test]
    fn a_fault_names_its_option_and_no_value() {
        let table = [
            ("auth_type=hunter2", "auth_type must be"),
            ("auth_type=none", "needs endpoint_override"),
            ("auth_url=", "auth_url is missing"),
            ("auth_url=keystone:5000", "auth_url must be"),
            ("auth_url=http://vpn:hunter2@keystone", "auth_url must be"),
            ("password=", "password is missing"),
            ("user_domain_name=", "user_domain_name is missing"),
            ("project_name=", "project_name is missing"),
            ("application_credential_secret=hunter2", "application_credential_id is missing"),
            ("insecure=hunter2", "insecure must be"),
            ("timeout=0", "timeout must be"),
            ("timeout=inf", "timeout must be"),
        ];
        for (more, expected) in table {
            let fault = read(&format!("{PASSWORD} {more}")).unwrap_err().to_string();
            assert!(fault.contains(expected) && !fault.contains("hunter2"), "{more}: {fault}");
        }
        assert!(!format!("{:?}", read(PASSWORD)).contains("hunter2"));
    }
}
