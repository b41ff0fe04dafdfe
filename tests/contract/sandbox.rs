//! What every driver needs of the sandbox, whichever its daemon.

use futures::future::join_all;

use super::host::{pair, program};
use crate::namespace::Sandbox;

/// A child that one thread starts briefly holds whatever another has open while it builds a sandbox.
#[tokio::test]
#[ignore = "needs root: use tests/contract/run"]
async fn many_sandboxes_are_built_at_once() {
    let (router, _peer) = pair().await;
    let run_some = async |_| {
        for _ in 0..5 {
            let list = program("ls").args(["/dev"]).confined_to(Some(Sandbox::default()));
            let devices = list.run(&router.namespace, b"").await.unwrap();
            assert!(devices.ends_with("null\nrandom\nurandom\nzero\n"), "{devices}");
        }
    };
    join_all((0..12).map(run_some)).await;
}
