//! What requests to Keystone and to Neutron have in common.

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Client, RequestBuilder, Response, Url, redirect::Policy};
use serde_json::Value;

use super::credentials::Credentials;
use crate::{
    logging::escape,
    tls::{self, Identity},
};

const MAX_BODY: usize = 32 << 20;
const MAX_MESSAGE_LENGTH: usize = 200;

/// Reads the TLS files, and so blocks. A redirect could lead the password elsewhere, so none is followed.
pub fn client(credentials: &Credentials) -> Result<Client> {
    let Credentials { ca_file, certificate, key, is_insecure, timeout, .. } = credentials.clone();
    let identity = certificate.map(|certificate| Identity { certificate, key });
    Ok(Client::builder()
        .tls_backend_preconfigured(tls::https_config(ca_file, identity.as_ref(), is_insecure)?)
        .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none())
        .timeout(timeout)
        .build()?)
}

/// Appends `path` to a service's URL, which may already end in its `version`.
pub fn versioned(base: &Url, version: &str, path: &str) -> String {
    let base = base.as_str().trim_end_matches('/');
    format!("{}/{version}/{path}", base.strip_suffix(&format!("/{version}")).unwrap_or(base))
}

pub async fn send(service: &str, request: RequestBuilder) -> Result<Response> {
    request.send().await.with_context(|| format!("cannot reach {service}"))
}

/// Returns null for an empty body, and an error for any status but success.
pub async fn read(service: &str, mut response: Response) -> Result<Value> {
    let (status, path, mut body) = (response.status(), response.url().path().to_owned(), Vec::new());
    while let Some(chunk) =
        response.chunk().await.with_context(|| format!("cannot read {service}'s answer"))?
    {
        ensure!(body.len() + chunk.len() <= MAX_BODY, "{service}'s answer is longer than 32 MiB");
        body.extend(chunk);
    }
    let json = if body.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(&body) };
    if status.is_success() {
        return json.map_err(|_| anyhow!("{service}'s answer for {path} is not JSON"));
    }
    // Keystone's other messages can quote the request, and so the password.
    let json = json.unwrap_or_default();
    let said = json["NeutronError"]["message"].as_str().unwrap_or_default();
    let said = escape(&said.chars().take(MAX_MESSAGE_LENGTH).collect::<String>());
    Err(anyhow!("{service} answers {status} for {path}{}{said}", if said.is_empty() { "" } else { ": " }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_given_once() {
        for base in
            ["http://k/identity", "http://k/identity/", "http://k/identity/v3", "http://k/identity/v3/"]
        {
            assert_eq!(versioned(&base.parse().unwrap(), "v3", "auth"), "http://k/identity/v3/auth");
        }
    }
}
