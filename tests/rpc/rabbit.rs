//! RabbitMQ nodes on loopback, with their own ports, epmd and folder.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU16, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

const BIN: &str = "/usr/lib/rabbitmq/bin";
const VHOSTS: usize = 40;
pub const PASSWORD: &str = "pass/w@rd";
pub const PATIENCE: Duration = Duration::from_secs(180);

static SHARED: LazyLock<RwLock<Node>> = LazyLock::new(|| {
    let mut node = Node::new(Box::leak(Box::new(Host::new())), "shared");
    node.start();
    RwLock::new(node)
});

/// The node that the tests share, each in a virtual host of its own.
pub async fn shared() -> RwLockReadGuard<'static, Node> {
    SHARED.read().await
}

/// Takes the shared node alone, for a test that disturbs all of it.
pub async fn exclusive() -> RwLockWriteGuard<'static, Node> {
    SHARED.write().await
}

pub fn fresh_vhost() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let n = NEXT.fetch_add(1, Ordering::Relaxed);
    assert!(n < VHOSTS, "raise VHOSTS");
    format!("v{n}")
}

/// Finds a port below the ephemeral range, so that no outgoing connection takes it before the node does.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10000..30000).into());
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// A process that is killed when our end of its pipe closes, so also when the tests are.
struct Leashed(Child);

impl Leashed {
    fn command(cleanup: &str) -> Command {
        let script = format!(r#""$@" </dev/null & read -r _; kill -9 $!; wait; {cleanup}"#);
        let mut command = Command::new("sh");
        command.args(["-c", &script, "leash"]).stdin(Stdio::piped()).process_group(0);
        command
    }
}

impl Drop for Leashed {
    fn drop(&mut self) {
        _ = self.0.wait();
    }
}

/// What the nodes of a cluster share.
pub struct Host {
    dir: PathBuf,
    epmd_port: u16,
    _epmd: Leashed,
}

impl Host {
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("rpc-test-").tempdir().unwrap().keep();
        let epmd_port = free_port();
        let epmd = Leashed::command(r#"sleep 1; rm -rf "$DIR""#)
            .args(["epmd", "-address", "127.0.0.1", "-port", &epmd_port.to_string()])
            .env("DIR", &dir)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let host = Self { dir, epmd_port, _epmd: Leashed(epmd.unwrap()) };
        run(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rpc/make-certificates")).arg(&host.dir));

        let vhosts = (0..VHOSTS).map(|n| format!("v{n}"));
        let users = ["neutron", "agent"];
        let allow = |vhost: String| {
            users.map(
                |user| json!({"user": user, "vhost": vhost, "configure": ".*", "write": ".*", "read": ".*"}),
            )
        };
        let definitions = json!({
            "users": [
                {"name": "agent", "password": PASSWORD, "tags": ""},
                {"name": "neutron", "password": "neutron", "tags": ""},
            ],
            "vhosts": Vec::from_iter(vhosts.clone().map(|name| json!({"name": name}))),
            "permissions": Vec::from_iter(vhosts.flat_map(allow)),
        });
        fs::write(host.dir.join("definitions.json"), definitions.to_string()).unwrap();
        fs::write(host.dir.join("plugins"), "[rabbitmq_auth_mechanism_ssl].").unwrap();
        host
    }
}

pub struct Node {
    pub name: String,
    pub port: u16,
    pub tls_port: u16,
    pub dir: PathBuf,
    environment: Vec<(&'static str, String)>,
    server: Option<Leashed>,
}

impl Node {
    pub fn new(host: &Host, name: &str) -> Self {
        let (port, tls_port, dir) = (free_port(), free_port(), host.dir.display());
        let config = format!(
            "listeners.tcp.1 = 127.0.0.1:{port}
             listeners.ssl.1 = 127.0.0.1:{tls_port}
             ssl_options.cacertfile = {dir}/ca.pem
             ssl_options.certfile = {dir}/localhost.pem
             ssl_options.keyfile = {dir}/localhost.key
             ssl_options.verify = verify_peer
             ssl_options.fail_if_no_peer_cert = false
             ssl_cert_login_from = common_name
             auth_mechanisms.1 = AMQPLAIN
             auth_mechanisms.2 = PLAIN
             auth_mechanisms.3 = EXTERNAL
             load_definitions = {dir}/definitions.json
             distribution.listener.interface = 127.0.0.1
             handshake_timeout = 60000
             disk_free_limit.absolute = 1MB\n"
        );
        let config: String = config.lines().map(|line| format!("{}\n", line.trim())).collect();
        fs::write(format!("{dir}/{name}.conf"), config).unwrap();
        let environment = vec![
            ("HOME", dir.to_string()),
            ("ERL_EPMD_PORT", host.epmd_port.to_string()),
            ("ERL_EPMD_ADDRESS", "127.0.0.1".into()),
            ("ERL_AFLAGS", "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none".into()),
            ("RABBITMQ_CTL_ERL_ARGS", "-kernel inet_dist_use_interface {127,0,0,1}".into()),
            ("RABBITMQ_NODENAME", format!("{name}@localhost")),
            ("RABBITMQ_DIST_PORT", free_port().to_string()),
            ("RABBITMQ_CONF_ENV_FILE", format!("{dir}/none")),
            ("RABBITMQ_CONFIG_FILE", format!("{dir}/{name}.conf")),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", format!("{dir}/plugins")),
            ("RABBITMQ_MNESIA_BASE", format!("{dir}/data")),
            ("RABBITMQ_LOG_BASE", format!("{dir}/log")),
            ("RABBITMQ_PID_FILE", format!("{dir}/{name}.pid")),
            // The start script then becomes the server instead of its parent.
            ("RUNNING_UNDER_SYSTEMD", "true".into()),
        ];
        Self { name: name.into(), port, tls_port, dir: host.dir.clone(), environment, server: None }
    }

    pub fn start(&mut self) {
        let output = self.dir.join(format!("{}.out", self.name));
        let file = File::create(&output).unwrap();
        let server = Leashed::command("")
            .arg(format!("{BIN}/rabbitmq-server"))
            .envs(self.environment.clone())
            .current_dir(&self.dir)
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn();
        self.server = Some(Leashed(server.unwrap()));
        let deadline = Instant::now() + PATIENCE;
        while !self.greets() || TcpStream::connect(("127.0.0.1", self.tls_port)).is_err() {
            let output = fs::read_to_string(&output).unwrap();
            assert!(Instant::now() < deadline && !output.contains("BOOT FAILED"), "no RabbitMQ: {output}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn greets(&self) -> bool {
        TcpStream::connect(("127.0.0.1", self.port))
            .and_then(|mut stream| stream.write_all(b"AMQP\0\0\x09\x01").and(stream.read_exact(&mut [0])))
            .is_ok()
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    pub fn freeze(&self) -> impl Drop + use<> {
        struct Frozen(Pid);
        impl Drop for Frozen {
            fn drop(&mut self) {
                _ = kill(self.0, Signal::SIGCONT);
            }
        }
        let pid = fs::read_to_string(self.dir.join(format!("{}.pid", self.name))).unwrap();
        let pid = Pid::from_raw(pid.trim().parse().unwrap());
        kill(pid, Signal::SIGSTOP).unwrap();
        Frozen(pid)
    }

    /// Runs `rabbitmqctl`, on another thread so that the link under test keeps running.
    pub async fn control(&self, arguments: &[&str]) -> String {
        let mut command = Command::new(Path::new(BIN).join("rabbitmqctl"));
        command.arg("--silent").args(arguments).envs(self.environment.clone()).current_dir(&self.dir);
        tokio::task::spawn_blocking(move || run(&mut command)).await.unwrap()
    }

    pub async fn definitions(&self) -> Value {
        serde_json::from_str(&self.control(&["export_definitions", "-"]).await).unwrap()
    }

    /// A virtual host of its own on this node.
    pub fn fresh_url(&self) -> String {
        url(&[self.port], &fresh_vhost())
    }
}

pub fn url(ports: &[u16], vhost: &str) -> String {
    // oslo.messaging cannot use a / in a password, so it has a user of its own.
    let brokers = ports.iter().map(|port| format!("agent:pass%2Fw%40rd@127.0.0.1:{port}"));
    format!("rabbit://{}/{vhost}", Vec::from_iter(brokers).join(","))
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
