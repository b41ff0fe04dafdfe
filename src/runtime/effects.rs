//! Performs the core's effects, each as a task that ends in an event.

use std::{net::IpAddr, sync::Arc, time::Duration};

use tokio::{
    runtime::Handle,
    sync::{Notify, mpsc::UnboundedSender},
    task::{JoinError, JoinSet},
    time::{Instant, timeout},
};
use tracing::Instrument;

use crate::{
    agent::{Effect, Event},
    model::{Depth, HostName, Listing, Outcome, OwnershipEvent, RouterId},
    observe::Metrics,
    router::Routers,
    rpc::{self, Neutron},
};

const DNS_DEADLINE: Duration = Duration::from_secs(15);
/// A pass that takes longer than this is logged, because no deadline can end a blocked system call.
const SLOW_PASS: Duration = Duration::from_secs(60);

pub struct Performer {
    neutron: Neutron,
    routers: Arc<Routers>,
    pass_runtime: Handle,
    pub metrics: Metrics,
    announce: Arc<Notify>,
    ownership_events: UnboundedSender<OwnershipEvent>,
    /// Each of these tasks waits for a pass on the pass thread. Passes run to their end, also at shutdown.
    pub passes: JoinSet<Result<Event, JoinError>>,
    /// These tasks call Neutron, look names up and search the host.
    pub calls: JoinSet<Event>,
}

impl Performer {
    pub fn new(
        neutron: Neutron,
        routers: Arc<Routers>,
        pass_runtime: Handle,
        metrics: Metrics,
        announce: Arc<Notify>,
        ownership_events: UnboundedSender<OwnershipEvent>,
    ) -> Self {
        Self {
            neutron,
            routers,
            pass_runtime,
            metrics,
            announce,
            ownership_events,
            passes: JoinSet::new(),
            calls: JoinSet::new(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.passes.is_empty() && self.calls.is_empty()
    }

    pub fn perform(&mut self, effect: Effect) {
        let neutron = self.neutron.clone();
        let routers = self.routers.clone();
        match effect {
            Effect::Announce => self.announce.notify_one(),
            Effect::Fetch => self.call("services", async move { neutron.services().await }, Event::Fetched),
            Effect::FetchTransit(id) => {
                let events = self.ownership_events.clone();
                let call = async move {
                    let (transit, hosts) = neutron.transit_and_hosts(id).await?;
                    let _nobody_listens = events.send(OwnershipEvent::PortHosts(id, hosts));
                    Ok(Box::new(transit))
                };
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

    /// Ends a fetch as if Neutron had listed nothing.
    pub fn skip_fetch(&mut self) {
        self.calls.spawn(async { Event::Fetched(Ok(Listing::default())) });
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
        let metrics = self.metrics.clone();
        let began = Instant::now();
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
        let metrics = self.metrics.clone();
        let began = Instant::now();
        let span = tracing::info_span!("pass", router = %id);
        let mut running = self.pass_runtime.spawn(pass.instrument(span.clone()));
        let waiting = async move {
            let outcome = match timeout(SLOW_PASS, &mut running).await {
                Ok(outcome) => outcome?,
                Err(_) => {
                    tracing::warn!(
                        "a pass has run for {SLOW_PASS:?}; a file system or a daemon may have hung"
                    );
                    running.await?
                }
            };
            tracing::debug!(kind, took = ?began.elapsed(), error = outcome.failure, "finished a pass");
            metrics.passed(kind, began.elapsed(), outcome.failure.is_some());
            Ok(Event::Passed(id, outcome))
        };
        self.passes.spawn(waiting.instrument(span));
    }
}

/// Names are looked up in the host's namespace, because a router's has no name server.
async fn resolve(name: &HostName) -> Result<Vec<IpAddr>, String> {
    match timeout(DNS_DEADLINE, tokio::net::lookup_host((name.as_str(), 0))).await {
        Ok(found) => {
            found.map(|all| all.map(|socket| socket.ip()).collect()).map_err(|error| error.to_string())
        }
        Err(_) => Err("the name server does not answer".into()),
    }
}
