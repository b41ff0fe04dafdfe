//! The router under test. It stands in for the core: it runs passes, and lists SAs when a notice says to.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::ErrorKind,
    net::UdpSocket,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
    thread,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
    time::{Instant, timeout_at},
};

use super::{
    PATIENCE,
    host::{CHARON_PLUGINS, Host, program},
};
use crate::{
    config::{Additions, DriverKind, IpsecDaemon, IpsecOptions, PlutoOptions, TemplatePaths},
    drivers::{AnyDriver, RouterContext},
    model::{
        ConnectionId, Depth, Established, Failure, Invalid, Job, Notice, Observed, Order, Router, RouterId,
        Settings, Wanted,
        examples::{self, connection_id},
    },
    namespace,
};

/// The size of each ping's IP packet, which is what an SA counts.
pub const PING_BYTES: u64 = 84;
const DISCARD_PORT: u16 = 9;

type Observations = BTreeMap<ConnectionId, Observed>;

pub struct Gateway {
    kind: DriverKind,
    driver: AnyDriver,
    inbox: UnboundedReceiver<(RouterId, Notice)>,
    router: Router,
    wanted: BTreeMap<ConnectionId, Wanted>,
    is_new: bool,
    /// Every notice that has been taken from the inbox.
    notices: Vec<Notice>,
    /// The passes, their results and the notices, in the order in which the test saw them.
    transcript: Vec<String>,
    /// Every key that the driver was given, as plain text, Base64 and hex.
    key_spellings: BTreeSet<String>,
    pub host: Host,
}

impl Gateway {
    pub fn new(kind: DriverKind, host: Host) -> Self {
        let (driver, inbox) = new_driver(kind, host.base());
        Self {
            kind,
            driver,
            inbox,
            router: Router { connections: BTreeMap::new(), ..examples::router(1) },
            wanted: BTreeMap::new(),
            is_new: true,
            notices: Vec::new(),
            transcript: Vec::new(),
            key_spellings: BTreeSet::new(),
            host,
        }
    }

    /// Replaces the driver with one that remembers nothing.
    pub fn restart_agent(&mut self) {
        self.take_notices();
        (self.driver, self.inbox) = new_driver(self.kind, self.host.base());
    }

    pub fn want(&mut self, n: u8, settings: Settings) {
        let key = settings.psk.expose();
        let plain = String::from_utf8_lossy(key).into_owned();
        self.key_spellings.extend([plain, BASE64_STANDARD_NO_PAD.encode(key), hex::encode(key)]);
        self.router.connections.insert(connection_id(n), examples::connection(1, settings.clone()));
        self.wanted.insert(connection_id(n), Wanted::Run(examples::tunnel(settings)));
    }

    /// Makes the connection's settings unusable, so that the driver must keep what runs.
    pub fn keep(&mut self, n: u8) {
        let connection = self.router.connections.get_mut(&connection_id(n)).unwrap();
        connection.settings = Err(Invalid("the settings are incomplete".into()));
        self.wanted.insert(connection_id(n), Wanted::Keep);
    }

    pub fn remove(&mut self, n: u8) {
        self.router.connections.remove(&connection_id(n));
        self.wanted.remove(&connection_id(n));
    }

    pub async fn full_pass(&mut self) {
        self.pass(Depth::Full, &[], true).await.expect("a daemon should have started");
    }

    /// Runs a full pass that may start no daemon, and returns whether it found one.
    pub async fn adopt(&mut self) -> bool {
        self.pass(Depth::Full, &[], false).await.is_some()
    }

    pub async fn order(&mut self, orders: &[(u8, Order)]) -> Observations {
        self.pass(Depth::Tunnels, orders, false).await.expect("the daemon should answer")
    }

    pub async fn observe(&mut self, n: u8) -> Observed {
        self.order(&[]).await[&connection_id(n)].clone()
    }

    async fn pass(&mut self, depth: Depth, orders: &[(u8, Order)], may_start: bool) -> Option<Observations> {
        self.take_notices();
        let job = Job {
            id: self.host.namespace.router(),
            router: Arc::new(self.router.clone()),
            transit: Some(Arc::new(examples::transit(1))),
            encap_ip: None,
            is_confirmed: true,
            wanted: self.wanted.clone(),
            depth,
            orders: orders.iter().map(|&(n, order)| (connection_id(n), order)).collect(),
        };
        let context = RouterContext {
            job: &job,
            namespace: &self.host.namespace,
            directory: &self.host.directory,
            may_start,
            is_new: self.is_new,
        };
        let result = self.driver.converge(&context).await;
        self.is_new = false;
        self.transcript.push(format!("{depth:?} pass with {orders:?}: {result:?}"));
        let observations = result.unwrap()?;
        assert!(observations.keys().eq(self.wanted.keys()), "exactly the wanted connections are observed");
        Some(observations)
    }

    /// Waits until SAs cover all of the connection's subnets.
    pub async fn await_up(&mut self, n: u8) -> Established {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.observe(n).await {
                Observed::Up(established) if established.missing_pairs.is_empty() => return established,
                Observed::Refused(why) => panic!("connection {n} is refused: {why}"),
                _ => self.await_change(deadline, &format!("connection {n} is up")).await,
            }
        }
    }

    /// Whether the connection depended on an earlier daemon's SA in the last pass.
    pub fn is_inherited(&mut self, n: u8) -> bool {
        self.take_notices();
        let last = self.notices.iter().rev().find_map(|notice| match notice {
            Notice::Details(details) => Some(details),
            _ => None,
        });
        last.is_some_and(|details| details.inherited.contains_key(&connection_id(n)))
    }

    pub async fn await_own_sa(&mut self, n: u8) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.await_up(n).await;
            if !self.is_inherited(n) {
                return;
            }
            self.await_change(deadline, &format!("connection {n} has an SA of its own")).await;
        }
    }

    pub async fn await_any_sa(&mut self, n: u8) {
        let deadline = Instant::now() + PATIENCE;
        while !matches!(self.observe(n).await, Observed::Up(_)) {
            self.await_change(deadline, &format!("connection {n} has an SA")).await;
        }
    }

    pub async fn await_down(&mut self, n: u8) {
        let deadline = Instant::now() + PATIENCE;
        while self.observe(n).await != Observed::Down {
            self.await_change(deadline, &format!("connection {n} is down")).await;
        }
    }

    /// Waits for a notice that the SAs have changed since the last pass began.
    pub async fn await_change(&mut self, deadline: Instant, what: &str) {
        loop {
            match self.next_notice(deadline, what).await {
                Notice::SasChanged | Notice::PassNeeded => return,
                Notice::Lost => panic!("the daemon was lost before {what}"),
                _ => {}
            }
        }
    }

    pub async fn await_loss(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        while self.next_notice(deadline, "the daemon is lost").await != Notice::Lost {}
    }

    /// Waits until the connection has had a failure that `is_awaited` accepts.
    pub async fn await_failure(&mut self, n: u8, is_awaited: impl Fn(&Failure) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !self.failures(n).iter().any(&is_awaited) {
            self.next_notice(deadline, &format!("connection {n} fails")).await;
        }
    }

    /// Returns the connection's failures up to the last pass or wait.
    pub fn failures(&self, n: u8) -> Vec<Failure> {
        let of_connection = |notice: &Notice| match notice {
            Notice::Failed(id, failure) if *id == connection_id(n) => Some(failure.clone()),
            _ => None,
        };
        self.notices.iter().filter_map(of_connection).collect()
    }

    async fn next_notice(&mut self, deadline: Instant, what: &str) -> Notice {
        let Ok(Some((router, notice))) = timeout_at(deadline, self.inbox.recv()).await else {
            panic!("no notice came to show that {what}");
        };
        self.record(router, notice.clone());
        notice
    }

    fn take_notices(&mut self) {
        while let Ok((router, notice)) = self.inbox.try_recv() {
            self.record(router, notice);
        }
    }

    fn record(&mut self, router: RouterId, notice: Notice) {
        self.transcript.push(format!("{notice:?}"));
        self.notices.push(notice);
        assert!(router == self.host.namespace.router() || thread::panicking(), "a notice names {router}");
    }

    /// Sends one ping for each pair of subnets. The peer answers only through an SA.
    pub async fn assert_carries(&self, settings: &Settings) {
        for (local, peer) in settings.subnets.pairs() {
            let [from, to] = [local, peer].map(|subnet| subnet.hosts().next().unwrap().to_string());
            let ping = program("ping").args(["-n", "-c", "1", "-W", "20", "-I", &from, &to]);
            ping.run(&self.host.namespace, b"").await.unwrap();
        }
    }

    /// Sends one datagram between the first pair of subnets, and waits for no answer.
    pub async fn send_packet(&self, settings: &Settings) {
        let (local, peer) = settings.subnets.pairs().next().unwrap();
        let [from, to] = [local, peer].map(|subnet| subnet.hosts().next().unwrap());
        let socket = self.host.namespace.run(move || Ok(UdpSocket::bind((from, 0))?)).await.unwrap();
        if let Err(error) = socket.send_to(b"", (to, DISCARD_PORT)) {
            assert_eq!(error.kind(), ErrorKind::PermissionDenied, "only a policy may stop it: {error}");
        }
    }

    pub async fn daemons(&self) -> BTreeSet<Pid> {
        let daemons = namespace::daemons(Some(&self.host.namespace), &self.host.directory).await.unwrap();
        daemons.into_iter().map(|(pid, _)| pid).collect()
    }

    /// Signals the daemon, and its starter if it has one. Returns their ids.
    pub async fn signal_daemons(&mut self, signal: Signal) -> BTreeSet<Pid> {
        self.take_notices();
        let daemons = self.daemons().await;
        for &pid in &daemons {
            kill(pid, signal).unwrap();
        }
        daemons
    }

    /// Kills the daemon alone, and waits until nothing is left that could start another. Returns all their ids.
    pub async fn crash_daemon(&mut self) -> BTreeSet<Pid> {
        self.take_notices();
        let daemons = namespace::daemons(Some(&self.host.namespace), &self.host.directory).await.unwrap();
        for &(pid, _) in daemons.iter().filter(|(_, name)| *name != "starter") {
            kill(pid, Signal::SIGKILL).unwrap();
        }
        self.await_loss().await;
        let deadline = Instant::now() + PATIENCE;
        while !self.daemons().await.is_empty() {
            assert!(Instant::now() < deadline, "a daemon runs that no pass has started");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        daemons.into_iter().map(|(pid, _)| pid).collect()
    }

    /// A daemon chooses the modes of its own files, so the folder is what keeps others from those.
    pub fn assert_keys_are_private(&mut self) {
        self.take_notices();
        let holds_key = |text: &str| self.key_spellings.iter().any(|key| text.contains(key));
        let is_private = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o077 == 0;
        assert!(is_private(&self.host.directory), "others can enter the router's folder");
        for path in self.host.files() {
            let contents = fs::read(&path).unwrap();
            if holds_key(&String::from_utf8_lossy(&contents)) {
                assert!(is_private(&path), "others can read the key in {}", path.display());
            }
        }
        for line in &self.transcript {
            assert!(!holds_key(line), "a key is in {line}");
        }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.driver.forget(self.host.namespace.router());
        if thread::panicking() {
            self.take_notices();
            println!("== the passes and notices\n{}", self.transcript.join("\n"));
        }
    }
}

fn new_driver(kind: DriverKind, base: &Path) -> (AnyDriver, UnboundedReceiver<(RouterId, Notice)>) {
    let config_area = base.join("strongswan.d");
    fs::create_dir_all(config_area.join("charon")).unwrap();
    for plugin in CHARON_PLUGINS {
        let path = config_area.join(format!("charon/{plugin}.conf"));
        fs::write(path, format!("{plugin} {{\n    load = yes\n}}\n")).unwrap();
    }
    let options = IpsecOptions {
        daemon: if kind == DriverKind::Libreswan { IpsecDaemon::Libreswan } else { IpsecDaemon::StrongSwan },
        config_base_dir: base.into(),
        state_path: base.into(),
        status_check_interval: Duration::from_secs(60),
        detailed_logging: false,
        strongswan_config_area: config_area,
        templates: TemplatePaths::default(),
        pluto: PlutoOptions {
            shutdown_check_timeout: Duration::from_secs(1),
            shutdown_check_retries: 5,
            shutdown_check_back_off: 1.5,
        },
        // Otherwise charon would add its defaults, and agree with a peer whose proposal is wrong.
        strict_proposals: true,
        split_narrowed_selectors: true,
        force_udp_encapsulation: false,
    };
    let (sender, inbox) = unbounded_channel();
    let notify = Arc::new(move |router, notice| {
        // The inbox goes only with its driver.
        let _ = sender.send((router, notice));
    });
    let additions = Additions { driver: Some(kind), ..Additions::default() };
    (AnyDriver::new(&options, &additions, notify).unwrap(), inbox)
}
