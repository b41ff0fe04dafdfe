//! What an operator can see of a running agent: the control socket, its views, and the metrics.

mod exporter;
mod logs;
mod metrics;
mod overview;
mod peer_config;
mod socket;
mod status;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use exporter::export;
pub use logs::Logs;
pub use metrics::Metrics;
pub(crate) use overview::Overview;
pub use peer_config::peer_config;
pub use socket::{Answer, Asked, Question, ask};
pub(crate) use socket::{
    Errand, ErrandRequest, MainLoop, accept, ask_overview, ask_restart, bind, is_bound, send_errand,
};
pub(crate) use status::show_overview;

pub use crate::compat::observe::{listen, serve_metrics, show_status};
