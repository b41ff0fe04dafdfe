//! Takes turns at the kernel's one lock for network devices, the RTNL.
//!
//! Moving or deleting a device holds it for tens of milliseconds. A write to a forwarding sysctl does not sleep
//! until it is free, but spins, and so would take a core for each router that starts meanwhile.

use tokio::sync::Mutex;

static TURN: Mutex<()> = Mutex::const_new(());

pub async fn in_turn<T>(change: impl Future<Output = T>) -> T {
    let _turn = TURN.lock().await;
    change.await
}
