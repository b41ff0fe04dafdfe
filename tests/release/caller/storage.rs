//! Private files, and the restore files among them.

use std::{fs::File, io, path::Path, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use neutron_ovn_vpn_agent::{
    model::{Router, RouterId, Transit},
    restore::Store,
    storage::{self, Record},
};
use serde::{Deserialize, Serialize};

use super::any;

/// A caller's own record needs these two constants, and nothing more.
#[derive(Serialize, Deserialize)]
struct Note;

impl Record for Note {
    const FILE: &str = "note.json";
    const VERSION: u32 = 1;
}

functions! {
    storage::create_directory(&Path) -> Result<()>;
    storage::write(&Path, &str) -> Result<()>;
    storage::write_durably(&Path, Vec<u8>) -> Result<()>;
    storage::read(&Path) -> Result<Option<Vec<u8>>>;
    storage::check_format(&[u8], u32) -> Result<()>;
    storage::remove(&Path) -> Result<()>;
    storage::socket_path(&Path, &str) -> io::Result<(File, String)>;
    storage::list(&Path) -> Result<Vec<RouterId>>;
    Note::read(&Path) -> Result<Option<Note>>;
    Note::write(&Note, &Path) -> Result<()>;

    Store::new(&Path) -> Store;
    Store::routers(&Store) -> Result<Vec<RouterId>>;
    Store::save(&Store, RouterId, &Router, &Transit, Timestamp) -> Result<()>;
    Store::remove(&Store, RouterId) -> Result<()>;
    Store::clear(&Store) -> Result<()>;
    Store::load(&Store, Duration, Timestamp) -> Result<Vec<(RouterId, Router, Transit)>>;
}

traits! {
    [Clone + Send + Sync] for Store;
}
