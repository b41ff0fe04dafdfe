//! The series of each connection, and each router's dropped packets. There can be ten thousand, so none is stored.

use std::fmt;

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
};

use super::Overview;
use crate::model::{Cause, RouterId, Totals, snapshot::ConnectionState};

#[derive(Debug)]
pub struct ConnectionMetrics(pub Overview);

/// One of a connection's series: its further labels, and its value.
type Series = (Vec<(&'static str, &'static str)>, u64);

struct Family {
    name: &'static str,
    kind: MetricType,
    help: &'static str,
    series: fn(&Overview, RouterId, &ConnectionState) -> Vec<Series>,
}

const FAMILIES: [Family; 8] = [
    Family {
        name: "connection_up",
        kind: MetricType::Gauge,
        help: "Whether the connection is ACTIVE.",
        series: |_, _, connection| vec![(Vec::new(), connection.reason.is_none().into())],
    },
    Family {
        name: "connection_state",
        kind: MetricType::Gauge,
        help: "The connection's status and its reason.",
        series: |overview, _, connection| {
            let reason = overview.cause_of(connection).map_or("none", Cause::as_str);
            vec![(vec![("status", connection.status.as_str()), ("reason", reason)], 1)]
        },
    },
    Family {
        name: "connection_sas",
        kind: MetricType::Gauge,
        help: "Installed child SAs.",
        series: |_, _, connection| {
            vec![(Vec::new(), connection.tunnel.as_ref().map_or(0, |tunnel| tunnel.sa_count as u64))]
        },
    },
    Family {
        name: "connection_bytes",
        kind: MetricType::Counter,
        help: "Bytes of the tenant's packets.",
        series: bytes,
    },
    Family {
        name: "connection_packets",
        kind: MetricType::Counter,
        help: "The tenant's packets.",
        series: |overview, router, connection| {
            both_ways(
                overview
                    .totals_of(router, connection.id)
                    .map(|totals| [totals.packets_in, totals.packets_out]),
            )
        },
    },
    Family {
        name: "connection_drops",
        kind: MetricType::Counter,
        help: "Times that the tunnel has dropped.",
        series: drops,
    },
    Family {
        name: "connection_warning",
        kind: MetricType::Gauge,
        help: "What is wrong with the connection that its status does not show.",
        series: |overview, _, connection| {
            overview
                .warnings_of(connection.id)
                .iter()
                .map(|warning| (vec![("kind", warning.kind.as_str())], 1))
                .collect()
        },
    },
    Family {
        name: "connection_standby",
        kind: MetricType::Gauge,
        help: "Another connection sends for the same subnets.",
        series: |overview, _, connection| {
            Vec::from_iter(overview.standby_for(connection.id).map(|_| (Vec::new(), 1)))
        },
    },
];

fn both_ways(counts: Option<[u64; 2]>) -> Vec<Series> {
    ["in", "out"]
        .into_iter()
        .zip(counts.into_iter().flatten())
        .map(|(way, count)| (vec![("direction", way)], count))
        .collect()
}

/// Where the firewall has no counters, those of the SAs stand in. They must not do so for one failed reading: that
/// would look like a reset, and the whole count would be billed again.
fn bytes(overview: &Overview, router: RouterId, connection: &ConnectionState) -> Vec<Series> {
    let of_sas = connection.tunnel.as_ref().map_or([0; 2], |tunnel| [tunnel.bytes_in, tunnel.bytes_out]);
    let totals = overview
        .totals_of(router, connection.id)
        .map(|Totals { bytes_in, bytes_out, .. }| [bytes_in, bytes_out]);
    both_ways(totals.or((!overview.details.uncounted.contains(&router)).then_some(of_sas)))
}

/// The commonest reasons are there from the start, so that a first drop shows as an increase.
fn drops(overview: &Overview, _: RouterId, connection: &ConnectionState) -> Vec<Series> {
    let mut drops =
        overview.details_of(connection.id).map(|details| details.drops.clone()).unwrap_or_default();
    for cause in [Cause::PeerClosed, Cause::DEAD_PEER] {
        drops.entry(cause).or_default();
    }
    drops.into_iter().map(|(cause, count)| (vec![("reason", cause.as_str())], count)).collect()
}

impl Collector for ConnectionMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Family { name, kind, help, series } in &FAMILIES {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (router, connection) in self.0.connections() {
                let (router_id, id) = (router.id.to_string(), connection.id.to_string());
                let own =
                    [("router", router_id.as_str()), ("project", &connection.project), ("connection", &id)];
                for (more, value) in series(&self.0, router.id, connection) {
                    let labels = [&own[..], &more].concat();
                    let one = family.encode_family(&labels)?;
                    match kind {
                        MetricType::Counter => ConstCounter::new(value).encode(one)?,
                        _ => ConstGauge::new(value as i64).encode(one)?,
                    }
                }
            }
        }
        let help = "Packets that the kernel's IPsec or the firewall has dropped.";
        let mut family =
            encoder.encode_descriptor("router_dropped_packets", help, None, MetricType::Counter)?;
        for (router, counters) in &self.0.details.counters {
            for (cause, &count) in &counters.discards {
                let labels = [("router", router.to_string()), ("cause", cause.to_string())];
                ConstCounter::new(count).encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}
