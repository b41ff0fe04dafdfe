//! Prometheus metrics: timings that the runtime records, and the overview as series.

use std::{sync::atomic::AtomicU64, time::Duration};

use jiff::Timestamp;
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use super::{Overview, connection_metrics::ConnectionMetrics};
use crate::model::Details;

type Labels = Vec<(&'static str, String)>;

#[derive(Clone, Default)]
pub struct Metrics {
    passes: Timings,
    calls: Timings,
    ownership_changes: Family<Labels, Counter>,
}

#[derive(Clone)]
struct Timings {
    durations: Family<Labels, Histogram>,
    errors: Family<Labels, Counter>,
}

impl Default for Timings {
    fn default() -> Self {
        // From 1 ms to 65 s.
        let durations = Family::new_with_constructor(
            (|| Histogram::new(exponential_buckets(0.001, 4.0, 9))) as fn() -> _,
        );
        Self { durations, errors: Family::default() }
    }
}

impl Timings {
    fn record(&self, labels: Labels, took: Duration, has_failed: bool) {
        self.durations.get_or_create(&labels).observe(took.as_secs_f64());
        self.errors.get_or_create(&labels).inc_by(has_failed.into());
    }
}

impl Metrics {
    pub fn passed(&self, kind: &str, took: Duration, has_failed: bool) {
        self.passes.record(vec![("kind", kind.into())], took, has_failed);
    }

    pub fn called(&self, call: &str, took: Duration, has_failed: bool) {
        self.calls.record(vec![("call", call.into())], took, has_failed);
    }

    pub(crate) fn count_ownership_change(&self, kind: &str) {
        self.ownership_changes.get_or_create(&vec![("kind", kind.into())]).inc();
    }

    /// Each kind is there from the start, so that its first event shows as an increase.
    fn add_ownership(&self, registry: &mut Registry, details: &Details) {
        for kind in ["fence", "failover", "mend"] {
            self.ownership_changes.get_or_create(&vec![("kind", kind.into())]).inc_by(0);
        }
        let help = "Routers that this agent has fenced, taken from a dead chassis, or fetched the ports of";
        registry.register("ownership_changes", help, self.ownership_changes.clone());
        add::<Counter>(registry, "routers_arrived", "Routers that have moved here").inc_by(details.arrived);
        add::<Gauge>(registry, "drained", "Whether the chassis is drained").set(details.is_drained.into());
        let fenced: Family<Labels, Gauge> =
            add(registry, "router_fenced", "The router sends nothing, as it may have moved");
        for (router, cause) in &details.fences {
            fenced.get_or_create(&vec![("router", router.to_string()), ("cause", cause.to_string())]).set(1);
        }
    }

    pub(crate) fn encode_overview(&self, overview: Overview, now: Timestamp) -> String {
        let mut registry = Registry::with_prefix("neutron_vpn");
        registry.register(
            "pass_duration_seconds",
            "Time taken by passes over a router",
            self.passes.durations.clone(),
        );
        registry.register("pass_errors", "Passes that did not finish", self.passes.errors.clone());
        registry.register(
            "rpc_duration_seconds",
            "Time taken by calls to Neutron",
            self.calls.durations.clone(),
        );
        registry.register("rpc_errors", "Calls to Neutron that failed", self.calls.errors.clone());
        add_agent(&mut registry, &overview, now);
        self.add_ownership(&mut registry, &overview.details);
        add_daemons(&mut registry, &overview);
        registry.register_collector(Box::new(ConnectionMetrics(overview)));
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode(&mut text, &registry);
        text
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn add_agent(registry: &mut Registry, overview: &Overview, now: Timestamp) {
    let snapshot = &overview.snapshot;
    add::<Gauge>(registry, "ready", "Whether the agent is ready").set(snapshot.ready.into());
    add::<Gauge>(registry, "routers", "Routers on this chassis").set(snapshot.routers.len() as i64);
    add::<Gauge>(registry, "standby_routers", "HA routers that stand by on this host")
        .set(overview.details.standby_routers.len() as i64);
    add::<Gauge>(registry, "heartbeat_lag", "nb_cfg bumps not yet answered")
        .set(snapshot.heartbeat_lag as i64);
    let links: Family<Labels, Gauge> = add(registry, "link_up", "Whether the link works");
    for (name, link) in overview.links() {
        links.get_or_create(&vec![("link", name.into())]).set(link.up.into());
    }
    if let Some(last) = snapshot.last_sync {
        let age: Gauge<f64, AtomicU64> =
            add(registry, "last_sync_age_seconds", "Time since Neutron last listed our routers");
        age.set(now.duration_since(last).as_secs_f64());
    }
}

fn add_daemons(registry: &mut Registry, overview: &Overview) {
    let stale: Family<Labels, Gauge> =
        add(registry, "daemon_stale", "Whether the IPsec daemon runs replaced code, or predates the sandbox");
    for (router, daemon) in &overview.details.daemons {
        let labels = vec![
            ("router", router.to_string()),
            ("program", daemon.program.clone()),
            ("version", daemon.version.clone()),
        ];
        stale.get_or_create(&labels).set(daemon.stale.into());
    }
}
