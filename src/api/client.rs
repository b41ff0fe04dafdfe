//! Requests to Neutron, with a token that is renewed when Neutron refuses it.

use std::sync::Arc;

use anyhow::{Context, Result};
use reqwest::{Method, Response, StatusCode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::Mutex;

use super::{
    credentials::Credentials,
    http,
    keystone::{self, Session},
};

pub struct Api {
    credentials: Credentials,
    /// The lock is held during a login, so that requests which fail together share one.
    session: Mutex<Option<Arc<Session>>>,
}

impl Api {
    pub fn new(credentials: Credentials) -> Self {
        Self { credentials, session: Mutex::default() }
    }

    /// A token can be revoked before it expires, so its time is not looked at.
    pub(super) async fn request(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let session = self.session(None).await?;
        let mut response = send(&session, method.clone(), path, &body).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            response = send(&*self.session(Some(&session)).await?, method, path, &body).await?;
        }
        http::read("Neutron's API", response).await
    }

    pub(super) async fn list<T: DeserializeOwned>(&self, path: &str, key: &str) -> Result<Vec<T>> {
        let answer = self.request(Method::GET, path, None).await?;
        Vec::deserialize(&answer[key]).with_context(|| format!("Neutron's list of {key} is unusable"))
    }

    async fn session(&self, refused: Option<&Arc<Session>>) -> Result<Arc<Session>> {
        let mut present = self.session.lock().await;
        present.take_if(|present| refused.is_some_and(|refused| Arc::ptr_eq(present, refused)));
        if let Some(session) = &*present {
            return Ok(session.clone());
        }
        Ok(present.insert(Arc::new(keystone::log_in(&self.credentials).await?)).clone())
    }
}

async fn send(session: &Session, method: Method, path: &str, body: &Option<Value>) -> Result<Response> {
    let mut request = session.client.request(method, http::versioned(&session.neutron, "v2.0", path));
    request = match &session.token {
        Some(token) => request.header("X-Auth-Token", token),
        // A Neutron without Keystone believes these.
        None => request.header("X-Roles", "admin"),
    };
    if let Some(body) = body {
        request = request.json(body);
    }
    http::send("Neutron's API", request).await
}
