//! Gets a token, and finds Neutron in the catalog.

use anyhow::{Context, Result, bail};
use reqwest::{Client, StatusCode, Url, header::HeaderValue};
use serde_json::Value;

use super::{credentials::Credentials, http};

pub struct Session {
    pub client: Client,
    pub token: Option<HeaderValue>,
    pub neutron: Url,
}

/// Reads the TLS files anew, so renewed certificates count from the next token on.
pub async fn log_in(credentials: &Credentials) -> Result<Session> {
    let copy = credentials.clone();
    let client = tokio::task::spawn_blocking(move || http::client(&copy)).await??;
    let (mut token, mut answer) = (None, Value::Null);
    if let Some(login) = &credentials.login {
        let request = client.post(http::versioned(&login.url, "v3", "auth/tokens")).json(&login.request);
        let response = http::send("Keystone", request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            bail!("Keystone at {} refuses the credentials, or gives them no role in the project", login.url);
        }
        let header = response.headers().get("X-Subject-Token").cloned();
        answer = http::read("Keystone", response).await?;
        token
            .insert(header.context("Keystone's answer has no token; is auth_url right?")?)
            .set_sensitive(true);
    }
    let neutron = match &credentials.endpoint_override {
        Some(url) => url.clone(),
        None => {
            find_neutron(&answer["token"]["catalog"], &credentials.interfaces, credentials.region.as_deref())?
        }
    };
    Ok(Session { client, token, neutron })
}

fn find_neutron(catalog: &Value, interfaces: &[String], region: Option<&str>) -> Result<Url> {
    let services = catalog.as_array().into_iter().flatten().filter(|service| service["type"] == "network");
    let endpoints = services.filter_map(|service| service["endpoints"].as_array()).flatten();
    let in_region = endpoints.filter(|each| region.is_none_or(|name| each["region_id"] == name));
    let of_interface = |name: &String| in_region.clone().find(|each| each["interface"] == **name);
    let url = interfaces.iter().find_map(of_interface).and_then(|each| each["url"].as_str()?.parse().ok());
    url.context(
        "Keystone's catalog has no network endpoint for this interface and region; set endpoint_override",
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_interface_that_the_region_has_is_taken() {
        let endpoint = |interface, region| json!({"interface": interface, "region_id": region, "url": format!("http://{interface}.{region}")});
        let catalog = json!([
            {"type": "compute", "endpoints": [endpoint("internal", "b")]},
            {"type": "network", "endpoints": [endpoint("public", "a"), endpoint("internal", "a"), endpoint("public", "b")]},
        ]);
        for (region, expected) in
            [(None, Some("internal.a")), (Some("b"), Some("public.b")), (Some("c"), None)]
        {
            let found = find_neutron(&catalog, &["internal".into(), "public".into()], region).ok();
            assert_eq!(found.as_ref().and_then(Url::host_str), expected, "{region:?}");
        }
    }
}
