//! What an operator can see of a running agent: the control socket, its views, and the metrics.

mod client;
mod connection_metrics;
mod exporter;
pub(crate) mod json;
mod logs;
mod main_loop;
mod metrics;
mod overview;
pub(crate) mod peer_config;
mod protocol;
mod socket;
mod status;
mod status_json;
pub(crate) mod table;
#[cfg(test)]
pub(crate) mod tests;
mod timeline;
pub(crate) mod units;

pub use client::ask;
pub use logs::Logs;
pub use metrics::Metrics;
pub use peer_config::peer_config;
pub use protocol::{Answer, Asked, Question};
pub(crate) use {
    client::{ask_messages, ask_overview, ask_peer_settings, ask_restart, follow, refusal, send_errand},
    exporter::export,
    logs::show_messages,
    main_loop::{MainLoop, SettingsRequest},
    overview::Overview,
    peer_config::PeerSettings,
    protocol::{Errand, ErrandRequest},
    socket::{accept, bind, is_bound},
    status::{NO_ROUTER, show_overview},
    timeline::show_history,
};

pub use crate::compat::observe::{listen, serve_metrics, show_status};
