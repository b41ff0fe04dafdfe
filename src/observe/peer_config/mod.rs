//! What the far end of a connection must be set to: a table for any gateway, and a file for each kind of device.

mod formats;
mod functions;
mod settings;
mod summary;
mod templates;
#[cfg(test)]
mod tests;

pub(crate) use formats::{Format, render};
pub(crate) use settings::PeerSettings;
pub(crate) use templates::render_file;

use crate::model::{ConnectionId, Tunnel};

/// Describes the far end's settings. The text never holds the key.
pub fn peer_config(id: ConnectionId, tunnel: &Tunnel, swanctl_only: bool) -> String {
    let file = formats::swanctl_without_secrets(&PeerSettings::new(id, "", tunnel))
        .unwrap_or_else(|error| format!("# {error:#}\n"));
    if swanctl_only { file } else { format!("{}\n{file}", summary::table(tunnel)) }
}
