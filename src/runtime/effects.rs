//! Performs the core's effects, each as a task that ends in an event.

use std::{net::IpAddr, sync::Arc, time::Duration};

use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, timeout},
};
use tracing::Instrument;

use crate::{
    agent::{Effect, Event},
    model::{Depth, HostName, Outcome, RouterId},
    observe::Metrics,
    router::Routers,
    rpc::{self, Neutron},
};

const DNS_DEADLINE: Duration = Duration::from_secs(15);

pub struct Performer {
    neutron: Neutron,
    routers: Arc<Routers>,
    metrics: Metrics,
    announce: Arc<Notify>,
    /// Never cancelled: they run to their end, also at shutdown.
    pub passes: JoinSet<Event>,
    pub calls: JoinSet<Event>,
}

impl Performer {
    pub fn new(neutron: Neutron, routers: Routers, metrics: Metrics, announce: Arc<Notify>) -> Self {
        Self {
            neutron,
            routers: Arc::new(routers),
            metrics,
            announce,
            passes: JoinSet::new(),
            calls: JoinSet::new(),
        }
    }

    pub fn perform(&mut self, effect: Effect) {
        let (neutron, routers) = (self.neutron.clone(), self.routers.clone());
        match effect {
            Effect::Announce => self.announce.notify_one(),
            Effect::Fetch => self.call("services", async move { neutron.services().await }, Event::Fetched),
            Effect::FetchTransit(id) => {
                let call = async move { neutron.transit(id).await.map(Box::new) };
                self.call("transit", call, move |transit| Event::TransitFetched(id, transit));
            }
            Effect::Report(reports) => {
                self.call("status", async move { neutron.report(&reports).await }, Event::Reported)
            }
            Effect::Resolve(router, connection, name) => {
                self.calls.spawn(async move {
                    let found = resolve(&name).await;
                    Event::Resolved(router, connection, name, found)
                });
            }
            Effect::Converge(job) => {
                let kind = if job.depth == Depth::Full { "full" } else { "tunnels" };
                self.pass(kind, job.id, async move { routers.converge(&job).await });
            }
            Effect::TearDown(id) => self.pass("teardown", id, async move { routers.tear_down(id).await }),
        }
    }

    /// Looks for routers that an earlier run, or the Python agent, has left.
    pub fn search(&mut self) {
        let routers = self.routers.clone();
        self.calls.spawn_blocking(move || {
            let found =
                routers.find().inspect_err(|error| tracing::warn!("cannot look for leftovers: {error:#}"));
            Event::Found(found.unwrap_or_default())
        });
    }

    fn call<T>(
        &mut self,
        name: &'static str,
        call: impl Future<Output = Result<T, rpc::Error>> + Send + 'static,
        event: impl FnOnce(Result<T, String>) -> Event + Send + 'static,
    ) {
        let (metrics, began) = (self.metrics.clone(), Instant::now());
        self.calls.spawn(async move {
            let result = call.await.map_err(|error| error.to_string());
            tracing::debug!(call = name, took = ?began.elapsed(), error = result.as_ref().err(), "called Neutron");
            metrics.called(name, began.elapsed(), result.is_err());
            event(result)
        });
    }

    fn pass(
        &mut self,
        kind: &'static str,
        id: RouterId,
        pass: impl Future<Output = Outcome> + Send + 'static,
    ) {
        let (metrics, began) = (self.metrics.clone(), Instant::now());
        let timed = async move {
            let outcome = pass.await;
            tracing::debug!(kind, took = ?began.elapsed(), error = outcome.failure, "finished a pass");
            metrics.passed(kind, began.elapsed(), outcome.failure.is_some());
            Event::Passed(id, outcome)
        };
        self.passes.spawn(timed.instrument(tracing::info_span!("pass", router = %id)));
    }
}

/// In the host's namespace: the router's has no name server.
async fn resolve(name: &HostName) -> Result<Vec<IpAddr>, String> {
    match timeout(DNS_DEADLINE, tokio::net::lookup_host((name.as_str(), 0))).await {
        Ok(found) => {
            found.map(|all| all.map(|socket| socket.ip()).collect()).map_err(|error| error.to_string())
        }
        Err(_) => Err("the name server does not answer".into()),
    }
}
