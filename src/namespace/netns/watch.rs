//! Notices the L3 agent's namespaces coming and going, of which Neutron sends no word.
//!
//! It polls, because a name is made before its namespace is mounted there, and the mount raises no inotify event.

use std::{collections::BTreeSet, fs, time::Duration};

use tokio::time::sleep;

use super::{DIRECTORY, Namespace};
use crate::model::RouterId;

const POLL: Duration = Duration::from_millis(250);
/// After a change to the folder, its entries are read at this many polls.
const LOOKS: u32 = 8;

/// Runs for ever, and calls `notify` with each router whose namespaces have changed.
pub async fn watch_shared(notify: impl Fn(RouterId)) {
    let changed_at = || fs::metadata(DIRECTORY).and_then(|folder| folder.modified()).ok();
    let (mut last_change, mut known, mut looks) = (changed_at(), mounted(), LOOKS);
    loop {
        sleep(POLL).await;
        let change = changed_at();
        if change != last_change {
            (last_change, looks) = (change, LOOKS);
        }
        if looks > 0 {
            looks -= 1;
            let present = mounted();
            present.symmetric_difference(&known).for_each(|&(router, _)| notify(router));
            known = present;
        }
    }
}

fn mounted() -> BTreeSet<(RouterId, u64)> {
    let routers = Namespace::list_shared().unwrap_or_default().into_iter();
    let namespaces = routers.flat_map(|router| Namespace::open_shared(router).unwrap_or_default());
    namespaces.map(|namespace| (namespace.router, namespace.inode)).collect()
}
