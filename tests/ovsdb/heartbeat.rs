//! The heartbeat against one server.

use std::time::Duration;

use neutron_ovn_vpn_agent::{
    model::SouthboundEvent::{Disconnected, Lag, Lapsed, Unregistered},
    ovsdb::{Remote, SouthboundSettings},
};
use nix::sys::signal::Signal;
use tokio::{sync::watch, time::sleep};

use crate::{
    southbound::{AGENT_ID, SCHEMA, chassis_rows, settings, start_heartbeat, start_heartbeat_for},
    support::{Folder, logged, until},
};

/// This text tells the agent's writes from the test's own in the server's log.
const WRITE: &str = r#"["external_ids","insert""#;

#[tokio::test]
async fn started_first_it_says_once_what_it_waits_for_and_then_registers() {
    let folder = Folder::new();
    let mut events = start_heartbeat(settings([folder.socket("sb")]));
    events.down("sb.sock: No such file").await;
    // Room for several retries, which must be silent.
    sleep(Duration::from_millis(600)).await;
    assert_eq!((logged("waiting for the OVN Southbound database"), events.pending()), (1, vec![]));

    folder.run(&format!("ovsdb-tool create sb.db {SCHEMA}")).await;
    let _server = folder.serve("sb", "sb.db").await;
    events.through(|event| *event == Unregistered).await;
    folder.add_chassis("sb", "gw1").await;
    assert_eq!(events.registered().await.hostname, "gw1.example");
    assert_eq!(folder.key("sb", "id").await, AGENT_ID);
    assert_eq!(folder.key("sb", "sb-cfg").await, "0");
    assert_eq!(folder.transactions("sb", WRITE), 1);
    assert_eq!(logged("waiting for ovn-controller"), 1);
}

#[tokio::test]
async fn it_follows_nb_cfg_both_ways_and_minds_its_own_keys_and_rows() {
    let folder = Folder::new();
    let _server = folder.southbound("").await;
    let mut events = start_heartbeat(settings([folder.socket("sb")]));
    events.registered().await;
    folder.add_chassis("sb", "elsewhere").await;
    folder
        .sbctl("sb", "set Chassis_Private gw1 external_ids:other=kept -- set SB_Global . options:a=b")
        .await;

    folder.bump("sb", 7).await;
    assert_eq!(events.through(|event| *event == Lapsed).await, [Lag(7), Lag(0), Lapsed]);
    assert_eq!(folder.key("sb", "sb-cfg").await, "7");
    folder.bump("sb", 0).await;
    folder.answered("sb", 0).await;

    assert_eq!(events.pending(), []);
    assert_eq!(folder.transactions("sb", WRITE), 3);
    assert_eq!(folder.sbctl("sb", "get Chassis_Private gw1 external_ids:other").await, "kept");
    let log = folder.log("sb");
    let updates: Vec<_> = log.lines().filter(|line| line.contains(r#"params=["rows""#)).collect();
    assert!(!updates.is_empty() && !updates.iter().any(|line| line.contains("elsewhere")), "{updates:?}");
}

#[tokio::test]
async fn it_registers_again_when_its_row_is_recreated() {
    let folder = Folder::new();
    let _server = folder.southbound("").await;
    let mut events = start_heartbeat(settings([folder.socket("sb")]));
    events.registered().await;
    let destroy = "destroy Chassis_Private gw1";
    let create = "--id=@c get Chassis gw1 -- create Chassis_Private name=gw1 chassis=@c";
    for transactions in [vec![destroy, create], vec![&format!("{destroy} -- {create}")]] {
        for transaction in transactions {
            folder.sbctl("sb", &format!("-- {transaction}")).await;
        }
        events.through(|event| *event == Unregistered).await;
        events.registered().await;
        assert_eq!(folder.key("sb", "id").await, AGENT_ID);
    }
}

#[tokio::test]
async fn sb_cfg_moves_whenever_neutron_has_to_look_again() {
    let folder = Folder::new();
    let _server = folder.southbound("").await;
    folder.bump("sb", 5).await;
    let mut events = start_heartbeat(settings([folder.socket("sb")]));
    events.registered().await;
    let forget_id = r#"remove Chassis_Private gw1 external_ids '"neutron:ovn-vpnagent-id"'"#;
    let new_chassis = format!("{} -- set Chassis_Private gw1 chassis=@c", chassis_rows("gw1"));
    for (round, transactions) in
        [vec![forget_id], vec!["destroy Chassis gw1", &new_chassis]].iter().enumerate()
    {
        for transaction in transactions {
            folder.sbctl("sb", transaction).await;
        }
        events.through(|event| *event == Unregistered).await;
        events.registered().await;
        assert_eq!(folder.transactions("sb", r#"sb-cfg","4""#), round + 1);
        folder.answered("sb", 5).await;
        assert_eq!(folder.key("sb", "id").await, AGENT_ID);
    }
}

#[tokio::test]
async fn it_follows_the_chassis_name_and_the_host_name() {
    let folder = Folder::new();
    let _server = folder.southbound("").await;
    folder.add_chassis("sb", "gw2").await;
    let (name, chassis) = watch::channel(None);
    let mut events = start_heartbeat_for(settings([folder.socket("sb")]), chassis);
    for chassis in ["gw1", "gw2"] {
        name.send_replace(Some(chassis.into()));
        assert_eq!(events.registered().await.chassis, chassis);
    }
    folder.sbctl("sb", "set Chassis gw2 hostname=renamed").await;
    assert_eq!(events.registered().await.hostname, "renamed");
}

#[tokio::test]
async fn it_catches_up_after_the_server_restarts() {
    let folder = Folder::new();
    let server = folder.southbound("").await;
    let mut events = start_heartbeat(settings([folder.socket("sb")]));
    events.registered().await;
    drop(server);
    events.down("sb.sock").await;
    let bump = r#"["OVN_Southbound",{"op":"update","table":"SB_Global","where":[],"row":{"nb_cfg":3}}]"#;
    folder.run(&format!("ovsdb-tool transact sb.db '{bump}'")).await;
    let _server = folder.serve("sb", "sb.db").await;
    events.through(|event| *event == Lapsed).await;
    events.registered().await;
    assert_eq!(folder.key("sb", "sb-cfg").await, "3");
}

#[tokio::test]
async fn it_answers_the_servers_probes() {
    let folder = Folder::new();
    let _server = folder.southbound("--remote=ptcp:0:127.0.0.1").await;
    let mut events =
        start_heartbeat(settings([Remote::Tcp { host: "localhost".into(), port: folder.port("sb").await }]));
    events.registered().await;
    let answer = r#"received reply, result=[], id="echo""#;
    until("the probe is answered", async || folder.log("sb").contains(answer)).await;
    assert_eq!(events.pending(), []);
}

#[tokio::test]
async fn its_own_probes_find_a_hung_server() {
    let folder = Folder::new();
    let server = folder.southbound("").await;
    let probe_interval = Some(Duration::from_millis(500));
    let mut events =
        start_heartbeat(SouthboundSettings { probe_interval, ..settings([folder.socket("sb")]) });
    events.registered().await;
    let answer = r#"send reply, result=[], id="echo""#;
    until("probes are answered", async || folder.log("sb").matches(answer).count() >= 2).await;
    server.signal(Signal::SIGSTOP);
    events.through(|event| matches!(event, Disconnected(why) if why.contains("inactivity probe"))).await;
    server.signal(Signal::SIGCONT);
    events.registered().await;
}

#[tokio::test]
async fn a_hung_server_does_not_hold_up_the_next() {
    let folder = Folder::new();
    folder.run(&format!("ovsdb-tool create hung.db {SCHEMA}")).await;
    let hung = folder.serve("hung", "hung.db").await;
    hung.signal(Signal::SIGSTOP);
    // The attempt on the hung one lasts longer than this test would wait.
    let mut events = start_heartbeat(settings([folder.socket("hung"), folder.socket("sb")]));
    events.down("hung.sock: no answer yet").await;
    let _server = folder.southbound("").await;
    assert_eq!(events.registered().await.chassis, "gw1");
}

#[tokio::test]
async fn the_wrong_database_or_an_old_schema_is_named() {
    let folder = Folder::new();
    folder.run("ovsdb-tool create nb.db /usr/share/ovn/ovn-nb.ovsschema").await;
    folder
        .run(&format!("sed s/Chassis_Private/Other/ {SCHEMA} >old.json; ovsdb-tool create old.db old.json"))
        .await;
    for (name, cause) in [("nb", "no database OVN_Southbound"), ("old", "no table Chassis_Private")] {
        let _server = folder.serve(name, &format!("{name}.db")).await;
        start_heartbeat(settings([folder.socket(name)])).down(cause).await;
    }
}

#[tokio::test]
async fn a_refused_write_is_no_registration() {
    let folder = Folder::new();
    let _server = folder.southbound("--remote=db:OVN_Southbound,SB_Global,connections").await;
    folder.sbctl("sb", "set-connection read-only punix:$PWD/standby.sock").await;
    let mut events = start_heartbeat(settings([folder.socket("standby")]));
    for _ in 0..3 {
        events.down("the server refused: not allowed").await;
    }
    assert_eq!(logged("not allowed"), 1);
    start_heartbeat(settings([folder.socket("standby"), folder.socket("sb")])).registered().await;
}
