//! What the back ends of daemons that read `ipsec.conf` share: pluto, and charon under its starter.
//!
//! The files lie where the Python agent puts them and the daemon sees the same mounts, so one that the
//! Python agent started is driven like our own.

mod files;
mod inotify;
mod log_file;
mod programs;
mod render;
mod variables;

use std::{collections::BTreeSet, process::Output};

use anyhow::{Context, Result, ensure};
pub use files::Files;
pub use inotify::Watches;
pub use log_file::{LogFollower, LogReader};
pub use programs::{ask, last_words, printed};
pub use render::BuiltIn;
pub use variables::Dialect;

use super::{
    backend::{Abilities, Interface, RenderInput, Rendered},
    selection::Refusals,
};
use crate::{config::IpsecOptions, namespace::Launch, storage};

/// These are the starter's. pluto overrides those in which it differs from charon.
pub const ABILITIES: Abilities = Abilities {
    interface: Interface::Files,
    loading_ends_sas: false,
    names_have_digests: false,
    knows_what_it_loaded: false,
    reports_every_exchange: false,
    needs_dpd_timeout: false,
    queues_exchanges: true,
    narrows: true,
    timers_part_ike_sas: true,
    holds_redundant_sas: true,
};
/// A daemon's programs see an `ipsec.conf` that is yet to be checked at this path.
pub const DRAFT: &str = "/etc/ipsec.conf.draft";

/// How one daemon's files are made.
pub struct Templates {
    pub daemon: &'static str,
    pub built_in: BuiltIn,
    pub dialect: Dialect,
    /// The daemon's major version, where the templates need it.
    pub version: Option<u32>,
    /// Whether the daemon can end an SA after a number of packets.
    pub can_limit_packets: bool,
    /// Finds the connections that a syntax check has rejected without failing.
    pub skipped: fn(&Output) -> Refusals,
    pub options: IpsecOptions,
}

impl Templates {
    /// Falls back on the last good files. `check` fails, saying why, if the daemon cannot parse the `DRAFT`.
    pub async fn render(&self, input: &RenderInput<'_>, check: Launch) -> Result<Rendered<Files>> {
        let (old, selection) = (Files::read(&input.home.etc())?, input.selection);
        let render = async {
            let variables = variables::variables(input.job, selection, self);
            let files = render::render(&self.options.templates, &self.built_in, &variables)?;
            let files = files.keeping(old.as_ref().unwrap_or(&Files::default()), &selection.kept);
            if old.as_ref().is_none_or(|old| old.conf != files.conf) {
                self.verify(input, &files, check).await?;
            }
            anyhow::Ok(files)
        };
        let (files, fault) = match (render.await, &old) {
            (Ok(files), _) => (files, None),
            (Err(error), Some(old)) => (old.only(|id| selection.wants(id)), Some(format!("{error:#}"))),
            (Err(error), None) => return Err(error),
        };
        Ok(Rendered { digests: files.digests(selection), configuration: files, fault })
    }

    /// Fails if the daemon cannot parse the `ipsec.conf`, or would miss the `conn` of a required connection.
    async fn verify(&self, input: &RenderInput<'_>, files: &Files, check: Launch) -> Result<()> {
        let (home, draft) = (input.home, input.home.etc().join("ipsec.conf.draft"));
        storage::create_directory(&home.etc())?;
        storage::create_directory(&home.run())?;
        storage::write(&draft, &files.conf)?;
        let (output, path) = (check.output(&home.namespace, b"").await?, draft.display());
        ensure!(output.status.success(), "{} cannot read {path}: {}", self.daemon, last_words(&output));

        let mut skipped = (self.skipped)(&output);
        let present: BTreeSet<_> = files.sections().filter_map(|section| section.owner()).collect();
        for id in input.required {
            if let Some(why) = skipped.remove(id) {
                return Err(why).context(path.to_string());
            }
            ensure!(present.contains(id), "{path} has no conn named {id}");
        }
        storage::remove(&draft)
    }
}
