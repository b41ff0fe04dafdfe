//! What the back ends of daemons that read `ipsec.conf` share: pluto, and charon under its starter.
//!
//! The files lie where the Python agent puts them and the daemon sees the same mounts, so one that the
//! Python agent started is driven like our own.

mod daemon;
mod files;
mod inotify;
mod log_file;
mod render;
mod variables;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, ensure};
pub use daemon::{Daemon, Dialect, Edits, LogReader, ask, await_start, last_words};
pub use files::Files;
pub use render::BuiltIn;

use self::{inotify::Watches, log_file::LogFollower, variables::variables};
use super::{
    backend::{Abilities, Backend, Changes, Endings, Interface, Loaded, Rendered, Start},
    context::Home,
    selection::Selection,
    state::{Child, State},
};
use crate::{
    config::IpsecOptions,
    model::{ConnectionId, Invalid, Job, Settings, Tunnel},
    storage,
};

/// The back end of a daemon that reads rendered files and writes a log file.
pub struct Templated<D> {
    daemon: Arc<D>,
    options: IpsecOptions,
    watches: Watches,
}

impl<D: Daemon> Templated<D> {
    pub fn new(daemon: D, options: &IpsecOptions) -> Result<Self> {
        Ok(Self { daemon: Arc::new(daemon), options: options.clone(), watches: Watches::new(D::LOG)? })
    }

    /// Fails if the daemon cannot parse the `ipsec.conf`, or would miss the `conn` of a required connection.
    async fn verify(&self, home: &Home, files: &Files, required: &BTreeSet<ConnectionId>) -> Result<()> {
        create_directories(home)?;
        let draft = home.etc().join("ipsec.conf.draft");
        storage::write(&draft, &files.conf)?;
        let output =
            self.daemon.syntax_check(home, "/etc/ipsec.conf.draft").output(&home.namespace, b"").await?;
        ensure!(
            output.status.success(),
            "{} cannot read {}: {}",
            D::NAME,
            draft.display(),
            last_words(&output)
        );

        let mut skipped = D::skipped(&output);
        let present: BTreeSet<_> = files.sections().filter_map(|section| section.owner()).collect();
        for id in required {
            if let Some(why) = skipped.remove(id) {
                return Err(why).context(draft.display().to_string());
            }
            ensure!(present.contains(id), "{} has no conn named {id}", draft.display());
        }
        storage::remove(&draft)
    }
}

impl<D: Daemon> Backend for Templated<D> {
    const DAEMON: &str = D::NAME;
    const ABILITIES: Abilities = Abilities {
        interface: Interface::Files,
        loading_ends_sas: D::LOADING_ENDS_SAS,
        names_have_digests: false,
        knows_what_it_loaded: false,
        reports_every_exchange: false,
        needs_dpd_timeout: false,
    };
    type Configuration = Files;
    type Events = LogFollower<D>;

    fn check(tunnel: &Tunnel) -> Result<(), Invalid> {
        D::check(tunnel)
    }

    fn follows_policy(child: &Child, settings: &Settings) -> bool {
        D::follows_policy(child, settings)
    }

    async fn list(&self, home: &Home) -> Result<Option<State>> {
        let has_files = home.etc().is_dir() && home.run().is_dir();
        if has_files { self.daemon.list(home).await } else { Ok(None) }
    }

    async fn render(
        &self,
        home: &Home,
        job: &Job,
        selection: &Selection,
        required: &BTreeSet<ConnectionId>,
    ) -> Result<Rendered<Files>> {
        let old = Files::read(&home.etc())?;
        let render = async {
            let variables = variables(job, selection, &D::DIALECT, &self.options, self.daemon.version());
            let files = render::render(&self.options.templates, &D::TEMPLATES, &variables)?;
            let files = files.keeping(old.as_ref().unwrap_or(&Files::default()), &selection.kept);
            if old.as_ref().is_none_or(|old| old.conf != files.conf) {
                self.verify(home, &files, required).await?;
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

    async fn start(&self, home: &Home, files: &Files) -> Result<()> {
        create_directories(home)?;
        self.daemon.start(home, files).await
    }

    async fn shut_down(&self, home: &Home) -> Result<()> {
        self.daemon.shut_down(home).await
    }

    async fn load(&self, home: &Home, files: &Files, changes: &Changes<'_>) -> Result<Loaded> {
        let conns = files.sections().filter(|section| section.name().is_some_and(|name| name != "%default"));
        let load =
            conns.filter(|conn| conn.owner().map_or(changes.load_shared, |id| changes.load.contains(&id)));
        let edits = Edits { files, load: load.collect(), unload: changes.unload };
        Ok(Loaded { unlisted: Vec::new(), refusals: self.daemon.load(home, &edits).await? })
    }

    async fn end(&self, home: &Home, state: &State, endings: &Endings) -> Result<()> {
        self.daemon.end(home, state, endings).await
    }

    async fn initiate(&self, home: &Home, state: &State, starts: &[Start<'_>]) -> Result<()> {
        for start in starts {
            self.daemon.initiate(home, state, start.definition).await?;
        }
        Ok(())
    }

    async fn events(&self, home: &Home) -> Result<LogFollower<D>> {
        Ok(LogFollower::new(self.daemon.clone(), home.clone(), self.watches.watch(&home.run())?))
    }
}

fn create_directories(home: &Home) -> Result<()> {
    storage::create_directory(&home.etc())?;
    storage::create_directory(&home.run())
}
