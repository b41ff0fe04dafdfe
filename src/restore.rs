//! `restore_from_disk`: each router's settings in a private file, to start its tunnels without Neutron.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    model::{Router, RouterId, Transit},
    storage,
};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<R, T> {
    version: u32,
    /// When Neutron last confirmed these settings.
    confirmed: Timestamp,
    router: R,
    transit: T,
}

#[derive(Clone)]
pub struct Store {
    directory: PathBuf,
}

impl Store {
    pub fn new(config_base_dir: &Path) -> Self {
        Self { directory: config_base_dir.join("restore") }
    }

    fn path(&self, id: RouterId) -> PathBuf {
        self.directory.join(format!("{id}.json"))
    }

    pub fn routers(&self) -> Result<Vec<RouterId>> {
        storage::list(&self.directory)
    }

    /// Blocks until the file is on the disk, since it is meant for after a power cut.
    pub fn save(&self, id: RouterId, router: &Router, transit: &Transit, now: Timestamp) -> Result<()> {
        storage::create_directory(&self.directory)?;
        let stored = Stored { version: VERSION, confirmed: now, router, transit };
        storage::write_durably(&self.path(id), serde_json::to_vec(&stored)?)
    }

    pub fn remove(&self, id: RouterId) -> Result<()> {
        storage::remove(&self.path(id))
    }

    pub fn clear(&self) -> Result<()> {
        storage::remove(&self.directory)
    }

    /// Reads every router's file. It ignores, with a warning, any that is damaged, expired or of another format.
    pub fn load(&self, max_age: Duration, now: Timestamp) -> Result<Vec<(RouterId, Router, Transit)>> {
        let mut loaded = Vec::new();
        for id in self.routers()? {
            match self.load_one(id, max_age, now) {
                Ok(stored) => loaded.push((id, stored.router, stored.transit)),
                Err(error) => tracing::warn!("ignoring {}: {error:#}", self.path(id).display()),
            }
        }
        Ok(loaded)
    }

    fn load_one(&self, id: RouterId, max_age: Duration, now: Timestamp) -> Result<Stored<Router, Transit>> {
        let bytes = storage::read(&self.path(id))?.context("it is gone")?;
        // serde's own words may quote a key.
        let damaged = |error: serde_json::Error| anyhow::anyhow!("it is damaged at byte {}", error.column());
        storage::check_format(&bytes, VERSION)?;
        let stored: Stored<_, _> = serde_json::from_slice(&bytes).map_err(damaged)?;
        // An appliance without a battery boots in the past, which makes nothing older.
        let age = now.duration_since(stored.confirmed).as_secs();
        ensure!(age <= max_age.as_secs() as i64, "it is {age} s old, which is past restore_max_age");
        Ok(stored)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::{router, router_id, transit};

    const FORMAT_1: &str = include_str!("../tests/recordings/restore-format-1.json");
    const DAY: Duration = Duration::from_secs(86400);

    fn noon() -> Timestamp {
        "2026-12-01T12:00:00Z".parse().unwrap()
    }

    fn load(text: &str, now: Timestamp) -> Result<(Router, Transit), String> {
        let directory = tempfile::tempdir().unwrap();
        let store = Store { directory: directory.path().into() };
        storage::write(&store.path(router_id(1)), text).unwrap();
        let loaded = store.load_one(router_id(1), DAY, now);
        assert_eq!(store.load(DAY, now).unwrap().len(), usize::from(loaded.is_ok()));
        loaded.map(|stored| (stored.router, stored.transit)).map_err(|error| error.to_string())
    }

    #[test]
    fn format_1_is_written_and_read() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::new(directory.path());
        store.save(router_id(1), &router(1), &transit(1), noon()).unwrap();
        assert_eq!(std::fs::read_to_string(store.path(router_id(1))).unwrap(), FORMAT_1.trim_end());
        for now in [noon() + DAY, noon() - DAY * 999] {
            assert_eq!(load(FORMAT_1, now), Ok((router(1), transit(1))));
        }
    }

    #[test]
    fn torn_expired_and_later_files_are_ignored_without_quoting_them() {
        assert!(load(FORMAT_1, noon() + DAY * 2).unwrap_err().contains("172800 s old"));
        assert!(load(r#"{"version":2}"#, noon()).unwrap_err().contains("format 2"));
        for cut in (0..FORMAT_1.trim_end().len()).step_by(7) {
            assert_eq!(load(&FORMAT_1[..cut], noon()).unwrap_err(), format!("it is damaged at byte {cut}"));
        }
    }
}
