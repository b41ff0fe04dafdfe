//! The heartbeat against RAFT clusters and a relay.

use std::time::Duration;

use neutron_ovn_vpn_agent::ovsdb::SouthboundSettings;
use nix::sys::signal::Signal;

use crate::{
    southbound::{AGENT_ID, SCHEMA, settings, start_heartbeat},
    support::{Daemon, Events, Folder, logged, until},
};

const MEMBERS: [&str; 3] = ["a", "b", "c"];
/// With this election timer, no member notices within a test that it is cut off.
const NEVER_MS: u32 = 300_000;

impl Folder {
    /// The first member leads, and the cluster knows chassis gw1.
    async fn cluster(&self, members: &[&str], election_ms: u32) -> Vec<Daemon> {
        let mut daemons = Vec::new();
        for &name in members {
            let raft = format!("unix:$PWD/{name}.raft");
            self.run(&if daemons.is_empty() {
                format!("ovsdb-tool --election-timer={election_ms} create-cluster {name}.db {SCHEMA} {raft}")
            } else {
                format!(
                    "ovsdb-tool join-cluster {name}.db OVN_Southbound {raft} unix:$PWD/{}.raft",
                    members[0]
                )
            })
            .await;
            daemons.push(self.serve(name, &format!("{name}.db")).await);
            self.run(&format!("ovsdb-client wait {} OVN_Southbound connected", self.socket(name))).await;
        }
        self.add_chassis(members[0], "gw1").await;
        daemons
    }

    async fn has_client(&self, member: &str) -> bool {
        self.appctl(member, "memory/show").await.contains("sessions:")
    }

    /// The index of the one member that has a client.
    async fn member_in_use(&self) -> usize {
        let mut in_use = Vec::new();
        until("one member has a client", async || {
            in_use.clear();
            for (index, name) in MEMBERS.iter().enumerate() {
                if self.has_client(name).await {
                    in_use.push(index);
                }
            }
            in_use.len() == 1
        })
        .await;
        in_use[0]
    }

    fn all_members(&self) -> SouthboundSettings {
        settings(MEMBERS.map(|name| self.socket(name)))
    }

    /// Waits out an election, which would otherwise end the tool that writes.
    async fn bump_and_see_it_answered(&self, server: &str, nb_cfg: u32) {
        let sbctl = format!("ovn-sbctl --timeout=10 --no-leader-only --db={}", self.socket(server));
        let (set, get) =
            (format!("{sbctl} set SB_Global . nb_cfg={nb_cfg}"), format!("{sbctl} list Chassis_Private"));
        until("the cluster takes a write", async || self.attempt(&set).await.is_ok()).await;
        let answer = format!(r#"sb-cfg"="{nb_cfg}""#);
        until("it is answered", async || self.attempt(&get).await.is_ok_and(|row| row.contains(&answer)))
            .await;
    }
}

#[tokio::test]
async fn it_survives_a_member_that_is_partitioned_then_one_that_hangs_then_one_that_dies() {
    let folder = Folder::new();
    let mut daemons = folder.cluster(&MEMBERS, 1000).await;
    let mut events = start_heartbeat(SouthboundSettings {
        probe_interval: Some(Duration::from_secs(1)),
        ..folder.all_members()
    });
    events.registered().await;
    let other = |index: usize| MEMBERS[(index + 1) % MEMBERS.len()];

    let used = folder.member_in_use().await;
    folder.appctl(MEMBERS[used], "cluster/failure-test stop-raft-rpc").await;
    // It still answers probes, so only its own admission can make the client leave.
    until("the client leaves", async || !folder.has_client(MEMBERS[used]).await).await;
    folder.bump_and_see_it_answered(other(used), 1).await;
    folder.appctl(MEMBERS[used], "cluster/failure-test clear").await;

    let used = folder.member_in_use().await;
    daemons[used].signal(Signal::SIGSTOP);
    folder.bump_and_see_it_answered(other(used), 2).await;
    daemons[used].signal(Signal::SIGCONT);

    let used = folder.member_in_use().await;
    drop(daemons.remove(used));
    folder.bump_and_see_it_answered(other(used), 3).await;
}

/// canonical/hotsos issue 776 (neutron 10f23398ce): each change of RAFT leader forced a reconnect.
#[tokio::test]
async fn a_follower_will_do_but_not_a_stale_one() {
    let folder = Folder::new();
    let _daemons = folder.cluster(&MEMBERS, NEVER_MS).await;
    folder.appctl("c", "cluster/failure-test stop-raft-rpc").await;
    folder.appctl("c", "ovsdb-server/remove-remote punix:$PWD/c.sock").await;
    folder.bump("a", 1).await;
    let mut events = start_heartbeat(settings([folder.socket("b"), folder.socket("c")]));
    events.registered().await;
    assert!(folder.appctl("b", "cluster/status OVN_Southbound").await.contains("Role: follower"));
    folder.answered("b", 1).await;
    events.pending();

    folder.appctl("c", "ovsdb-server/add-remote punix:$PWD/c.sock").await;
    folder.appctl("b", "ovsdb-server/remove-remote punix:$PWD/b.sock").await;
    events.down("c.sock: the server's data is older").await;
}

/// canonical/hotsos PR 497 and mulgadc/spinifex PR 482: a rebuilt cluster was refused as stale.
#[tokio::test]
async fn a_rebuilt_cluster_is_accepted_at_once_and_a_restored_one_in_the_end() {
    let folder = Folder::new();
    let mut daemons = folder.cluster(&["a"], NEVER_MS).await;
    let advance_and_connect = async |events: &mut Events<_>, steps| {
        for step in 0..steps {
            folder.sbctl("a", &format!("set SB_Global . options:step={step}")).await;
        }
        folder.appctl("a", "ovsdb-server/reconnect").await;
        events.registered().await;
    };
    let mut events = start_heartbeat(settings([folder.socket("a"), folder.socket("gone")]));
    events.registered().await;
    advance_and_connect(&mut events, 10).await;

    daemons.clear();
    folder.run("rm a.db").await;
    daemons = folder.cluster(&["a"], 1000).await;
    events.registered().await;
    assert_eq!((folder.key("a", "id").await.as_str(), logged("older")), (AGENT_ID, 0));

    folder.run("cp a.db backup").await;
    advance_and_connect(&mut events, 10).await;
    daemons.clear();
    folder.run("cp backup a.db").await;
    let _server = folder.serve("a", "a.db").await;
    events.down("older").await;
    events.registered().await;
    assert_eq!(logged("accepting it"), 1);
}

#[tokio::test]
async fn a_relay_will_do_once_it_has_its_source() {
    let folder = Folder::new();
    let _relay = folder.serve("relay", &format!("relay:OVN_Southbound:{}", folder.socket("sb"))).await;
    let mut events = start_heartbeat(settings([folder.socket("relay")]));
    events.down("cut off").await;
    let _source = folder.southbound("").await;
    events.registered().await;
    assert_eq!(folder.key("sb", "id").await, AGENT_ID);
    folder.bump_and_see_it_answered("sb", 1).await;
}

#[tokio::test]
#[ignore = "a relay takes 30 s to admit the loss"]
async fn a_relay_that_loses_its_source_is_left() {
    let folder = Folder::new();
    let source = folder.southbound("").await;
    let _relay = folder.serve("relay", &format!("relay:OVN_Southbound:{}", folder.socket("sb"))).await;
    let mut events = start_heartbeat(settings([folder.socket("relay")]));
    events.registered().await;
    drop(source);
    events.down("cut off").await;
    let _source = folder.serve("sb", "sb.db").await;
    events.registered().await;
}
