//! A restore file that opens can be saved again, and then opens as the same router.

#![no_main]

use std::{fs, sync::LazyLock, time::Duration};

use jiff::Timestamp;
use neutron_ovn_vpn_agent::restore::Store;
use tempfile::TempDir;

const FILE: &str = "restore/c91b62e7-4042-472f-8560-c612c9aac383.json";

/// Saving waits for the disk, so the folder is in memory.
static BASE: LazyLock<TempDir> = LazyLock::new(|| {
    let base = TempDir::new_in("/dev/shm").unwrap();
    fs::create_dir(base.path().join("restore")).unwrap();
    base
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fs::write(BASE.path().join(FILE), bytes).unwrap();
    let store = Store::new(BASE.path());
    let load = || store.load(Duration::from_secs(3600), Timestamp::UNIX_EPOCH).unwrap();
    let loaded = load();
    if let Some((id, router, transit)) = loaded.first() {
        store.save(*id, router, transit, Timestamp::UNIX_EPOCH).unwrap();
        assert!(load() == loaded);
    }
});
