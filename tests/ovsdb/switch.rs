//! The local switch's database. Where ovs-vswitchd matters, it runs with a datapath of dummies.

use std::time::Duration;

use futures::future::join_all;
use neutron_ovn_vpn_agent::{
    model::{MacAddress, PortId, RouterId, SwitchEvent},
    ovsdb::{Error, PlugRequest, Remote, Switch, SwitchPort, SwitchSettings, TlsFiles},
};
use nix::sys::signal::Signal;
use tokio::sync::mpsc;
use uuid::Uuid;

use crate::support::{Daemon, Events, Folder, PATIENCE, logged, until};

const ROUTER: RouterId = RouterId(Uuid::max());
/// This text tells the agent's transactions on ports from all others in the server's log.
const WRITE: &str = r#"[["ports","#;

pub fn settings(remote: Remote) -> SwitchSettings {
    SwitchSettings {
        remotes: vec![remote],
        tls: TlsFiles::default(),
        timeout: PATIENCE,
        probe_interval: None,
        retry_cap: Duration::from_millis(200),
        integration_bridge: "br-int".into(),
    }
}

pub fn start(settings: SwitchSettings) -> (Switch, Events<SwitchEvent>) {
    let (sender, events) = mpsc::unbounded_channel();
    let (switch, task) = Switch::start(settings, sender);
    tokio::spawn(task);
    (switch, Events(events))
}

fn id(number: u16) -> PortId {
    PortId(Uuid::from_u128(number.into()))
}

fn event(number: u16, plugged: bool, bound: bool) -> SwitchEvent {
    SwitchEvent::Port { id: id(number), plugged, bound }
}

pub fn request(number: u16) -> PlugRequest {
    let [high, low] = number.to_be_bytes();
    let mac = MacAddress([0xfa, 0x16, 0x3e, 0, high, low]);
    PlugRequest {
        name: format!("vg{number}"),
        id: id(number),
        mac,
        router: ROUTER,
        internal: true,
        mtu: 1442,
        replace: false,
    }
}

impl Events<SwitchEvent> {
    pub async fn connected(&mut self) -> Vec<SwitchEvent> {
        self.through(|event| matches!(event, SwitchEvent::Connected { .. })).await
    }

    pub async fn down(&mut self, cause: &str) {
        self.through(|event| matches!(event, SwitchEvent::Disconnected(why) if why.contains(cause))).await;
    }
}

impl Folder {
    /// A server called ovs, with an integration bridge.
    pub async fn local_database(&self, arguments: &str) -> Daemon {
        self.run("ovsdb-tool create ovs.db /usr/share/openvswitch/vswitch.ovsschema").await;
        let server = self.serve("ovs", &format!("ovs.db {arguments}")).await;
        self.vsctl("init -- add-br br-int -- set Bridge br-int datapath_type=dummy").await;
        server
    }

    pub async fn vsctl(&self, arguments: &str) -> String {
        self.run(&format!("ovs-vsctl --no-wait --db={} {arguments}", self.socket("ovs"))).await
    }

    /// Adds a port as the Python agent makes one.
    async fn add_port(&self, bridge: &str, name: &str, number: u16) {
        let ids = format!("external_ids:iface-id={} external_ids:iface-status=active", id(number));
        self.vsctl(&format!("add-port {bridge} {name} -- set Interface {name} type=internal {ids}")).await;
    }

    async fn switch(&self) -> (Switch, Events<SwitchEvent>) {
        let (switch, mut events) = start(settings(self.socket("ovs")));
        events.connected().await;
        (switch, events)
    }

    async fn vswitchd(&self) -> Daemon {
        let options = "--enable-dummy=override --disable-system --disable-system-route";
        self.daemon("vswitchd", &format!("ovs-vswitchd {} {options}", self.socket("ovs"))).await
    }
}

#[tokio::test]
async fn it_waits_for_the_database_and_then_for_the_chassis_name() {
    let folder = Folder::new();
    let (switch, mut events) = start(settings(folder.socket("ovs")));
    events.down("ovs.sock: No such file").await;
    assert_eq!(switch.ports(), Err(Error::Disconnected));
    assert_eq!(switch.plug(request(1)).await, Err(Error::Disconnected));

    let _server = folder.local_database("").await;
    assert_eq!(events.connected().await.pop(), Some(SwitchEvent::Connected { encap_ip: None }));
    assert_eq!((switch.chassis().borrow().clone(), logged("waiting for external_ids:system-id")), (None, 1));
    folder
        .vsctl(r#"set open . external_ids:system-id=gw1 'external_ids:ovn-encap-ip="192.0.2.1,192.0.2.2"'"#)
        .await;
    assert_eq!(events.connected().await, [SwitchEvent::Connected { encap_ip: "192.0.2.1".parse().ok() }]);
    assert_eq!(switch.chassis().borrow().as_deref(), Some("gw1"));
}

#[tokio::test]
async fn ports_are_followed_and_an_outage_hides_no_change() {
    let folder = Folder::new();
    let server = folder.local_database("").await;
    let segment = Uuid::from_u128(9);
    folder
        .vsctl(&format!(
            "set open . external_ids:system-id=gw1 -- add-port br-int patch-br-int-to-provnet-{segment}"
        ))
        .await;
    folder.vsctl("add-port br-int tap0 -- set Interface tap0 external_ids:iface-id=no-uuid").await;
    folder.add_port("br-int", "qr-1", 8).await;
    folder.add_port("br-int", "vg1", 1).await;
    let (switch, mut events) = start(settings(folder.socket("ovs")));
    let connected = SwitchEvent::Connected { encap_ip: None };
    assert_eq!(events.connected().await, [event(1, true, false), connected.clone()]);
    assert!(switch.carries_segment(segment) && !switch.carries_segment(Uuid::nil()));

    for (change, told, failed) in [
        ("set Interface vg1 ofport=4", event(1, true, false), None),
        ("set Interface vg1 external_ids:ovn-installed=true", event(1, true, true), None),
        ("remove Interface vg1 external_ids ovn-installed", event(1, true, false), None),
        ("set Interface vg1 ofport=-1 error=gone", event(1, false, false), Some("gone")),
        ("clear Interface vg1 ofport error", event(1, true, false), None),
    ] {
        folder.vsctl("set Interface vg1 statistics:rx=$$ external_ids:noise=$$").await;
        folder.vsctl(change).await;
        assert_eq!(events.through(|_| true).await, [told], "{change}");
        assert_eq!(switch.port("vg1").unwrap().unwrap().failed.as_deref(), failed, "{change}");
    }
    assert!(
        !folder.log("ovs").lines().any(|line| line.contains(r#"["rows""#) && line.contains("statistics"))
    );

    folder.add_port("br-int", "vr2", 2).await;
    events.through(|told| *told == event(2, true, false)).await;
    drop(server);
    events.down("ovs.sock").await;
    assert_eq!(switch.port("vg1"), Err(Error::Disconnected));
    assert_eq!(switch.chassis().borrow().as_deref(), Some("gw1"));
    let hidden = folder.serve("hidden", "ovs.db").await;
    let swap =
        format!("del-port vg1 -- add-port br-int tap1 -- set Interface tap1 external_ids:iface-id={}", id(1));
    folder.run(&format!("ovs-vsctl --no-wait --db={} {swap}", folder.socket("hidden"))).await;
    drop(hidden);
    let _server = folder.serve("ovs", "ovs.db").await;
    let mut told = events.connected().await;
    told.retain(|event| !matches!(event, SwitchEvent::Disconnected(_)));
    assert_eq!(told, [event(1, false, false), event(1, true, false), connected]);
}

#[tokio::test]
async fn plugging_and_unplugging_write_only_what_is_missing() {
    let folder = Folder::new();
    let _server = folder.local_database("--remote=ptcp:0:127.0.0.1").await;
    let (switch, mut events) =
        start(settings(Remote::Tcp { host: "127.0.0.1".into(), port: folder.port("ovs").await }));
    events.connected().await;
    for _ in 0..2 {
        switch.plug(request(1)).await.unwrap();
        let name = "vg1".into();
        let port = SwitchPort {
            attached: false,
            name,
            id: id(1),
            router: Some(ROUTER),
            internal: true,
            on_bridge: true,
            bound: false,
            failed: None,
        };
        assert_eq!(switch.ports(), Ok(vec![port]));
    }
    let mac = r#""fa:16:3e:00:00:01""#;
    let ids = format!(
        r#"{{attached-mac={mac}, iface-id="{}", iface-status=active, neutron-vpn-router={ROUTER}}}"#,
        id(1)
    );
    let row = folder.vsctl("get Interface vg1 type mtu_request external_ids").await;
    assert_eq!(row.replace('"', ""), format!("internal\n1442\n{ids}").replace('"', ""));

    switch.plug(PlugRequest { name: "tap2".into(), internal: false, ..request(2) }).await.unwrap();
    assert_eq!(folder.vsctl("get Interface tap2 type mtu_request").await, "\"\"\n[]");
    for _ in 0..2 {
        switch.unplug("vg1").await.unwrap();
        assert_eq!(switch.port("vg1"), Ok(None));
    }
    assert_eq!(folder.vsctl("list-ifaces br-int").await, "tap2");
    assert_eq!(folder.transactions("ovs", WRITE), 3);
    assert_eq!(events.pending(), [event(1, true, false), event(2, true, false), event(1, false, false)]);
}

#[tokio::test]
async fn an_existing_port_is_corrected_in_place() {
    let folder = Folder::new();
    let _server = folder.local_database("").await;
    folder.vsctl("add-br br-other").await;
    folder.add_port("br-int", "vg1", 1).await;
    folder.add_port("br-other", "vg2", 7).await;
    folder.vsctl("set Interface vg1 external_ids:ovn-installed=true").await;
    let row = folder.vsctl("get Interface vg1 _uuid").await;
    let (switch, mut events) = folder.switch().await;

    switch.plug(request(1)).await.unwrap();
    switch.plug(PlugRequest { mtu: 9000, ..request(1) }).await.unwrap();
    assert_eq!(folder.vsctl("get Interface vg1 _uuid mtu_request").await, format!("{row}\n9000"));
    let port = switch.port("vg1").unwrap().unwrap();
    assert_eq!((port.bound, port.router, events.pending()), (true, Some(ROUTER), vec![]));

    assert!(!switch.port("vg2").unwrap().unwrap().on_bridge);
    switch.plug(PlugRequest { internal: false, ..request(2) }).await.unwrap();
    assert_eq!(folder.vsctl("port-to-br vg2 -- get Interface vg2 type").await, "br-int\n\"\"");
    assert_eq!(events.pending(), [event(7, false, false), event(2, true, false)]);
}

#[tokio::test]
async fn five_hundred_requests_share_one_transaction() {
    let folder = Folder::new();
    let _server = folder.local_database("").await;
    let (switch, _events) = folder.switch().await;
    let plug = |number| {
        let switch = switch.clone();
        tokio::spawn(async move { switch.plug(request(number)).await })
    };
    assert!(join_all((0..500).map(plug)).await.into_iter().all(|outcome| outcome.unwrap().is_ok()));
    assert_eq!(folder.transactions("ovs", WRITE), 1);

    let ports = switch.ports().unwrap();
    assert_eq!((ports.len(), &ports), (500, &folder.switch().await.0.ports().unwrap()));
    assert!(join_all(ports.iter().map(|port| switch.unplug(&port.name))).await.iter().all(Result::is_ok));
    assert_eq!((switch.ports(), folder.transactions("ovs", WRITE)), (Ok(vec![]), 2));
}

#[tokio::test]
async fn a_bad_request_fails_alone_and_those_for_one_name_keep_their_order() {
    let folder = Folder::new();
    let _server = folder.local_database("").await;
    folder.vsctl("add-bond br-int bond0 vg3 eth1").await;
    let (switch, _events) = folder.switch().await;
    let outcomes = tokio::join!(
        biased;
        switch.plug(request(1)),
        switch.plug(PlugRequest { mtu: 0, ..request(2) }),
        switch.plug(request(3)),
        switch.plug(request(4)),
        switch.unplug("vg4"),
        switch.plug(request(5)),
        switch.plug(PlugRequest { mtu: 1300, ..request(5) }),
    );
    let (Ok(()), Err(Error::Refused(why)), Err(Error::NameTaken(_)), Ok(()), Ok(()), Ok(()), Ok(())) =
        &outcomes
    else {
        panic!("{outcomes:?}");
    };
    assert!(why.contains("constraint violation"), "{why}");
    assert_eq!(
        folder.vsctl("list-ports br-int -- get Interface vg5 mtu_request").await,
        "bond0\nvg1\nvg5\n1300"
    );
}

#[tokio::test]
async fn two_clients_that_race_for_one_port_both_succeed() {
    let folder = Folder::new();
    let _server = folder.local_database("").await;
    let ((first, _), (second, _)) = (folder.switch().await, folder.switch().await);
    assert_eq!(tokio::join!(first.plug(request(1)), second.plug(request(1))), (Ok(()), Ok(())));
    assert_eq!(tokio::join!(first.unplug("vg1"), second.unplug("vg1")), (Ok(()), Ok(())));
}

#[tokio::test]
async fn a_missing_bridge_is_named_and_used_once_it_exists() {
    let folder = Folder::new();
    let _server = folder.local_database("").await;
    let (switch, mut events) =
        start(SwitchSettings { integration_bridge: "br-late".into(), ..settings(folder.socket("ovs")) });
    events.connected().await;
    assert_eq!(switch.plug(request(1)).await, Err(Error::NoBridge("br-late".into())));
    folder.vsctl("add-br br-late").await;
    until("it is plugged", async || switch.plug(request(1)).await.is_ok()).await;
    assert_eq!(folder.vsctl("port-to-br vg1").await, "br-late");
}

#[tokio::test]
async fn replacing_makes_even_a_slow_vswitchd_create_the_device_anew() {
    let folder = Folder::new();
    let _server = folder.local_database("").await;
    let vswitchd = folder.vswitchd().await;
    let (switch, _events) = folder.switch().await;
    let created = async |times| {
        until("the device is made", async || {
            folder.log("vswitchd").matches("added interface vg1").count() == times
        })
        .await;
    };
    switch.plug(request(1)).await.unwrap();
    created(1).await;

    vswitchd.signal(Signal::SIGSTOP);
    let meanwhile = async {
        until("the old port is gone", async || switch.port("vg1") == Ok(None)).await;
        switch.plug(request(2)).await.unwrap();
        assert_eq!(folder.vsctl("list-ports br-int").await, "vg2");
        vswitchd.signal(Signal::SIGCONT);
    };
    assert_eq!(tokio::join!(switch.plug(PlugRequest { replace: true, ..request(1) }), meanwhile).0, Ok(()));
    created(2).await;
    until("it is as asked", async || folder.vsctl("get Interface vg1 mtu").await == "1442").await;
}

#[tokio::test]
async fn no_request_waits_for_ever() {
    let folder = Folder::new();
    let server = folder.local_database("").await;
    folder.add_port("br-int", "vg1", 1).await;
    let after = Duration::from_secs(3);
    let (hasty, mut events) = start(SwitchSettings { timeout: after, ..settings(folder.socket("ovs")) });
    events.connected().await;
    let without_vswitchd = hasty.plug(PlugRequest { replace: true, ..request(1) }).await;
    assert_eq!(without_vswitchd, Err(Error::PortTimeout { name: "vg1".into(), after }));

    let (switch, _events) = folder.switch().await;
    server.signal(Signal::SIGSTOP);
    let (outcome, ()) = tokio::join!(biased; switch.plug(request(2)), async { drop(server) });
    assert_eq!(outcome, Err(Error::Disconnected));
}
