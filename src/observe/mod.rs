//! What an operator can see of a running agent: the control socket, its views, and the metrics.

mod exporter;
mod logs;
mod metrics;
mod peer_config;
mod socket;
mod status;
mod table;
#[cfg(test)]
mod tests;

pub use exporter::serve_metrics;
pub use logs::Logs;
pub use metrics::Metrics;
pub use peer_config::peer_config;
pub use socket::{Answer, Asked, Question, ask, listen};
pub use status::show_status;
pub(crate) use status::status_json;
