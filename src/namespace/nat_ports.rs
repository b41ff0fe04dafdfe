//! The routers for which this process takes ESP out of UDP, so that their SAs receive while no daemon runs.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::{Namespace, xfrm::nat_port::NatPort};
use crate::model::RouterId;

/// A port that cannot be held has an entry too, so that the cause is logged once.
#[derive(Default)]
pub struct NatPorts(Mutex<HashMap<RouterId, Option<NatPort>>>);

impl NatPorts {
    /// Does nothing if the namespace has no SA through NAT.
    pub async fn hold(&self, namespace: &Namespace) {
        let router = namespace.router();
        let is_settled = |port: &Option<NatPort>| port.as_ref().is_none_or(|port| port.is_of(namespace));
        if self.0.lock().get(&router).is_some_and(is_settled) {
            return;
        }
        let outcome = NatPort::hold(namespace).await.inspect_err(|error| {
            tracing::warn!(%router, "{error:#}; tunnels through NAT will pause while a daemon is replaced");
        });
        match outcome.transpose() {
            Some(port) => drop(self.0.lock().insert(router, port.ok())),
            None => self.release(router),
        }
    }

    /// Calls `hold` for each namespace on the host, and releases the ports of those that are gone.
    pub async fn hold_all(&self) -> anyhow::Result<()> {
        let routers = Namespace::list_any()?;
        self.0.lock().retain(|router, _| routers.contains(router));
        for router in routers {
            match Namespace::open_any(router) {
                Ok(Some(namespace)) => self.hold(&namespace).await,
                _ => self.release(router),
            }
        }
        Ok(())
    }

    pub fn release(&self, router: RouterId) {
        self.0.lock().remove(&router);
    }
}
