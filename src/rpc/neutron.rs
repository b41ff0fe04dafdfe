//! The four methods of Neutron's `ipsec_driver`, and the calls to other agents, in the model's types.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared, try_join_all},
};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::{
    client::Client,
    error::Error,
    listing, peers,
    topology::agent_topic,
    transit::{Details, Subnet},
};
use crate::model::{Invalid, Listing, PeerAnswer, PeerRequest, RouterId, ServiceReport, SubnetId, Transit};

/// A subnet is remembered long enough for the routers of one cold start to share a lookup.
const SUBNET_LIFETIME: Duration = Duration::from_secs(10);
/// An agent answers at once, and a failover waits this long for one that does not.
const AGENT_TIMEOUT: Duration = Duration::from_secs(1);
/// A longer listing is read on another thread, so that the heartbeat is not held up.
const INLINE_BYTES: usize = 128 * 1024;

type Lookup = Shared<BoxFuture<'static, Result<Subnet, Error>>>;

/// Any number of calls may be open together. None is repeated: that is the caller's decision.
#[derive(Clone)]
pub struct Neutron {
    client: Arc<Client>,
    host: Arc<str>,
    reader: Arc<Mutex<listing::Reader>>,
    subnets: Arc<Mutex<HashMap<SubnetId, (Instant, Lookup)>>>,
}

impl Neutron {
    pub(super) fn new(client: Arc<Client>, host: String) -> Self {
        Self { client, host: host.into(), reader: Arc::default(), subnets: Arc::default() }
    }

    /// Fetches this host's services. It is also a write: the server first binds every unscheduled
    /// router to the caller.
    pub async fn services(&self) -> Result<Listing, Error> {
        let method = "get_vpn_services_on_host";
        let reply = self.client.call(method, json!({"host": self.host})).await?;
        let is_short = reply.result().len() <= INLINE_BYTES;
        let reader = self.reader.clone();
        let read = move || reader.lock().read(reply.result());
        let listing = if is_short {
            read()
        } else {
            let reading = tokio::task::spawn_blocking(read);
            reading.await.unwrap_or_else(|_| Err(Invalid("reading it was cut short".into())))
        };
        listing.map_err(|why| Error::Malformed { method, why })
    }

    pub async fn transit(&self, router: RouterId) -> Result<Transit, Error> {
        Ok(self.transit_and_hosts(router).await?.0)
    }

    /// Also returns the hosts that the ports are bound to.
    pub(crate) async fn transit_and_hosts(
        &self,
        router: RouterId,
    ) -> Result<(Transit, BTreeSet<String>), Error> {
        let method = "get_vpn_transit_network_details";
        let malformed = |why| Error::Malformed { method, why };
        let details = match self.client.call(method, json!({"router_id": router})).await {
            // The server trips over the missing row.
            Err(Error::Remote { class, .. }) if class == "AttributeError" => return Err(Error::NoGateway),
            reply => Details::read(reply?.result()).map_err(malformed)?,
        };
        let subnets = try_join_all(details.subnets().map(|id| self.subnet(id))).await?;
        let hosts = details.hosts.clone();
        Ok((details.complete(&subnets).map_err(malformed)?, hosts))
    }

    pub(crate) async fn ask_agent(&self, host: &str, request: PeerRequest) -> PeerAnswer {
        if agent_topic(host).len() > u8::MAX.into() {
            return PeerAnswer::Unknown;
        }
        let (method, args) = peers::encode(request);
        let reply = self.client.call_within(AGENT_TIMEOUT, Some(host.into()), method, args).await;
        peers::answer(reply.as_ref().map(|reply| reply.result()))
    }

    /// Reports statuses, always with the pending flag, since an object left pending cannot be edited.
    pub async fn report(&self, services: &[ServiceReport]) -> Result<(), Error> {
        let entry = |service: &ServiceReport| {
            let connections = service.connections.iter().map(|(id, status)| {
                (id.to_string(), json!({"status": status, "updated_pending_status": true}))
            });
            json!({
                "id": service.id,
                "status": service.status,
                "updated_pending_status": true,
                "ipsec_site_connections": connections.collect::<Map<_, _>>(),
            })
        };
        let status: Value = services.iter().map(entry).collect();
        self.client.call("update_status", Value::from_iter([("status", status)])).await.map(drop)
    }

    /// A failure is shared with those already waiting, and not kept.
    fn subnet(&self, id: SubnetId) -> Lookup {
        let mut subnets = self.subnets.lock();
        subnets.retain(|_, (asked, lookup)| {
            asked.elapsed() < SUBNET_LIFETIME && lookup.peek().is_none_or(Result::is_ok)
        });
        let start = || (Instant::now(), look_up(self.client.clone(), id).boxed().shared());
        subnets.entry(id).or_insert_with(start).1.clone()
    }
}

async fn look_up(client: Arc<Client>, id: SubnetId) -> Result<Subnet, Error> {
    let method = "get_subnet_info";
    let reply = client.call(method, json!({"subnet_id": id})).await?;
    Subnet::read(reply.result()).map_err(|why| Error::Malformed { method, why })?.ok_or(Error::NoSubnet(id))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tokio::sync::{mpsc, watch};

    use super::*;
    use crate::{
        model::examples::router_id,
        rpc::{Settings, client::Call, message::Reply, recordings::recorded},
    };

    /// Answers with recordings, and counts the subnet lookups. The first `unknown` find nothing.
    fn neutron(details: &'static str, unknown: usize) -> (Neutron, Arc<AtomicUsize>) {
        let (call_sender, mut calls) = mpsc::unbounded_channel::<Call>();
        let lookups = Arc::new(AtomicUsize::new(0));
        let count = lookups.clone();
        tokio::spawn(async move {
            while let Some(call) = calls.recv().await {
                let name = match call.method {
                    "get_vpn_transit_network_details" => details,
                    _ if count.fetch_add(1, Ordering::Relaxed) < unknown => "get_subnet_info, not found",
                    method => method,
                };
                _ = call.outcome.send(Ok(Reply::parse(recorded(name).to_string()).unwrap()));
            }
        });
        let client = Client::new(watch::channel(Ok(call_sender)).1, &Settings::default());
        (Neutron::new(Arc::new(client), "gw".into()), lookups)
    }

    #[tokio::test(start_paused = true)]
    async fn routers_share_a_subnet_lookup_for_a_while() {
        let (neutron, lookups) = neutron("get_vpn_transit_network_details", 0);
        try_join_all((0..20).map(|n| neutron.transit(router_id(n)))).await.unwrap();
        neutron.transit(router_id(0)).await.unwrap();
        assert_eq!(lookups.load(Ordering::Relaxed), 1);
        tokio::time::advance(SUBNET_LIFETIME).await;
        neutron.transit(router_id(0)).await.unwrap();
        assert_eq!(lookups.load(Ordering::Relaxed), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_lookup_is_not_kept() {
        let (neutron, _) = neutron("get_vpn_transit_network_details", 1);
        assert!(matches!(neutron.transit(router_id(0)).await, Err(Error::NoSubnet(_))));
        assert!(neutron.transit(router_id(0)).await.is_ok());
    }

    #[tokio::test]
    async fn a_router_without_a_gateway_is_named_as_such() {
        let (neutron, _) = neutron("get_vpn_transit_network_details, no gateway", 0);
        assert_eq!(neutron.transit(router_id(0)).await, Err(Error::NoGateway));
    }
}
