//! Files in a scratch folder, and a process of its own for a test that needs one.

use std::{fs, path::Path, process::Command};

use clap::Parser;
use neutron_ovn_vpn_agent::config::{self, Arguments, Config, Environment};
use nix::mount::{MsFlags, mount};

#[derive(Parser)]
struct CommandLine {
    #[command(flatten)]
    arguments: Arguments,
}

pub fn arguments<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<Arguments, clap::Error> {
    CommandLine::try_parse_from(["agent"].into_iter().chain(words)).map(|line| line.arguments)
}

pub fn environment(home: &Path) -> Environment {
    Environment {
        variables: [("HOME".into(), home.display().to_string())].into(),
        program: "neutron-ovn-vpn-agent".into(),
        host_name: "node1".into(),
    }
}

/// Runs `read` on one file. Its folder is cut from errors, which so start with `a.ini`.
fn with_file<T>(
    text: impl AsRef<[u8]>,
    read: impl Fn(&Arguments, &Environment) -> Result<T, config::Error>,
) -> Result<T, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.ini"), text).unwrap();
    // Naming a folder keeps the machine's own neutron.conf.d out.
    let arguments = arguments(["--config-dir", "~", "--config-file", "~/a.ini"]).unwrap();
    read(&arguments, &environment(folder.path()))
        .map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
}

pub fn load(text: impl AsRef<[u8]>) -> Result<Config, String> {
    with_file(text, Config::load_in)
}

pub fn check(text: &str, json: bool) -> Result<String, String> {
    with_file(text, |arguments, environment| config::check_in(arguments, environment, json, false))
}

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

/// Runs the calling test again in a new process and mount namespace, where `hidden` folders are
/// empty. There it runs `body` and returns `None`; here it returns what that process printed.
pub fn isolated(hidden: &[&str], body: impl FnOnce()) -> Option<Printed> {
    const PARENT: &str = "PARENT_MOUNT_NAMESPACE";
    let namespace = fs::read_link("/proc/self/ns/mnt").unwrap();
    if let Some(parent) = std::env::var_os(PARENT) {
        assert_ne!(namespace, Path::new(&parent));
        for folder in hidden {
            mount(Some("tmpfs"), *folder, Some("tmpfs"), MsFlags::empty(), None::<&str>).unwrap();
        }
        body();
        return None;
    }
    let output = Command::new("unshare")
        .args((!nix::unistd::geteuid().is_root()).then_some("--map-root-user"))
        .args(["--mount", "--propagation=private"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "--nocapture", "--quiet", std::thread::current().name().unwrap()])
        .env(PARENT, namespace)
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}\n{stderr}");
    Some(Printed { stdout, stderr })
}
