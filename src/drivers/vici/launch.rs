//! Starts a charon with few plugins, and no starter.

use std::{path::Path, time::Duration};

use anyhow::Result;

use crate::{
    drivers::{
        charon::{self, Installation},
        context::Home,
        startup::await_answer,
    },
    storage,
    vici::Client,
};

const PLUGINS: [&str; 11] = [
    "nonce",
    "openssl",
    "kdf",
    "xcbc",
    "cmac",
    "ctr",
    "ccm",
    "gcm",
    "kernel-netlink",
    "socket-default",
    "vici",
];
const PLUGINS_WITHOUT_OPENSSL: [&str; 8] =
    ["random", "aes", "des", "sha1", "sha2", "hmac", "gmp", "curve25519"];

/// Expects a directory without an earlier daemon's files.
pub async fn start(installation: &Installation, home: &Home, config_area: &Path) -> Result<Client> {
    let (run, output) = (home.run(), home.run().join(charon::OUTPUT));
    // Red Hat's build keeps its pid file one level down.
    storage::create_directory(&run.join("strongswan"))?;
    // Debian's AppArmor profile lets charon use /run/charon.*, and nothing else there.
    storage::write(&run.join("charon.conf"), configuration(installation, config_area))?;
    // The pid file's path is compiled in, so each charon needs a /var/run of its own.
    let launch = home.launch(installation.programs.join("charon")).mount(&run, "/var/run");
    let launch = launch.env("STRONGSWAN_CONF", "/var/run/charon.conf");
    // Its threads are nearly always idle, and glibc would give each a heap of its own.
    let launch = launch.env("MALLOC_ARENA_MAX", "1");
    let pid = launch.start_daemon(&home.namespace, &home.directory, &output).await?;
    let connect = || async { Ok(Client::connect(&run).await.ok()) };
    await_answer(("charon", pid), &[output], Duration::from_millis(2), connect).await
}

/// The operator's files come last, so that their settings and further plugins apply.
fn configuration(installation: &Installation, config_area: &Path) -> String {
    let spare: &[&str] = if installation.has_plugin("openssl") { &[] } else { &PLUGINS_WITHOUT_OPENSSL };
    let area = config_area.display();
    let plugin = |name: &&str| {
        format!(
            "        include \"{area}/charon/{name}.conf\"\n        {name} {{\n            load = yes\n        }}\n"
        )
    };
    let plugins: String =
        PLUGINS.iter().chain(spare).filter(|name| installation.has_plugin(name)).map(plugin).collect();
    format!(
        r#"charon {{
    load_modular = yes
    threads = 8
    install_routes = no
    make_before_break = yes
    # This only lets a connection that asks for aggressive mode respond.
    i_dont_care_about_security_and_use_aggressive_mode_psk = yes
    # Early at first, in case the port was not quite ready, and then for ten minutes:
    # the agent applies each connection's own timeout.
    retransmit_timeout = 1
    retransmit_limit = 5
    retransmit_tries = 120
    # Multi-queue cards and long paths reorder more than the default of 32 packets.
    replay_window = 1024
    filelog {{
        stderr {{
            default = -1
            dmn = 1
        }}
    }}
    plugins {{
{plugins}        vici {{
            socket = unix:///var/run/charon.vici
        }}
    }}
}}
include "{area}/*.conf"
"#
    )
}
