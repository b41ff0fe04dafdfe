//! strongSwan through `ipsec.conf`, its starter and `stroke`: for operators' templates, and where VICI is missing.

mod daemon;
mod diagnosis;
mod dialect;
mod status;

pub use daemon::Starter;
