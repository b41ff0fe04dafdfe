use std::{collections::BTreeSet, fs, path::Path};

use clap::ValueEnum;
use serde_json::json;

use super::{Format::*, *};
use crate::{
    logging::needs_escape,
    model::{
        Cipher, DhGroup, DpdAction, Hash, Identity, Initiator, Lifetime, Protocol, Settings, Subnets,
        examples::{connection_id, nets, settings, tunnel},
    },
};

const KEY: &str = "REPLACE_WITH_PRE_SHARED_KEY";

fn devices() -> impl Iterator<Item = Format> {
    Format::value_variants().iter().copied().filter(|&format| format != Json)
}

/// Applies changes such as `v1 ike=aes-256` to the API's defaults.
fn varied(changes: &str) -> Settings {
    let mut all = settings(1);
    let subnets = |cloud, own| Subnets::new(nets(cloud), nets(own)).unwrap();
    let lifetime = |value: &str| Lifetime::try_from(value.parse::<u32>().unwrap()).unwrap();
    for change in changes.split_whitespace() {
        match change.split_once('=').unwrap_or((change, "")) {
            ("v1" | "v2", _) => all.ike.version = change.parse().unwrap(),
            ("aggressive", _) => all.ike.aggressive = true,
            ("ike", value) => all.ike.cipher = value.parse().unwrap(),
            ("prf", value) => all.ike.hash = value.parse().unwrap(),
            ("dh", value) => all.ike.group = value.parse().unwrap(),
            ("esp", value) => all.ipsec.cipher = value.parse().unwrap(),
            ("hash", value) => all.ipsec.hash = value.parse().unwrap(),
            ("pfs", value) => all.ipsec.group = value.parse().unwrap(),
            ("protocol", value) => all.ipsec.protocol = value.parse().unwrap(),
            ("ike-life", value) => all.ike.lifetime = lifetime(value),
            ("life", value) => all.ipsec.lifetime = lifetime(value),
            ("own", value) => all.peer_id = Some(value.parse().unwrap()),
            ("cloud", value) => all.local_id = Some(value.parse().unwrap()),
            ("peer", value) => all.peer = value.parse().unwrap(),
            ("dpd", value) => all.dpd.interval = value.parse().unwrap(),
            ("no-dpd", _) => all.dpd.action = DpdAction::Disabled,
            ("response-only", _) => all.initiator = Initiator::ResponseOnly,
            ("four", _) => all.subnets = subnets("10.1.0.0/24 10.2.0.0/24", "10.8.0.0/16 10.9.0.0/16"),
            ("nets6", _) => all.subnets = subnets("fd00:1::/64", "fd00:2::/64"),
            ("over6", _) => {
                (all.external.v6, all.peer) = ("2001:db8::1".parse().ok(), "2001:db8::2".parse().unwrap());
            }
            ("transport", _) => {
                all.ipsec.encapsulation = change.parse().unwrap();
                all.subnets = subnets("198.18.1.1/32", "198.18.0.1/32");
            }
            _ => panic!("{change}"),
        }
    }
    all
}

fn named(name: &str, settings: Settings) -> PeerSettings {
    PeerSettings::new(connection_id(1), name, &tunnel(settings))
}

fn output(format: Format, changes: &str) -> String {
    render(&named("office", varied(changes)), format).unwrap()
}

fn findings(text: &str) -> Vec<&str> {
    text.lines().map_while(|line| line.get(1..)?.strip_prefix(" UNSUPPORTED: ")).collect()
}

fn commands(text: &str) -> String {
    text.lines().filter(|line| !line.starts_with(['#', '!'])).collect::<Vec<_>>().join("\n")
}

#[test]
fn the_released_file_is_unchanged_and_the_format_adds_the_secret() {
    let expected = r#"# For swanctl.conf at the far end. Add the pre-shared key in a section of its own.
connections {
    neutron-00000000-0000-0000-0000-000000000301 {
        version = 2
        aggressive = no
        remote_addrs = 198.18.1.1
        proposals = aes128-sha256-modp2048
        # These timers make this end rekey before the cloud would, so that the two never do at once.
        rekey_time = 3060s
        rand_time = 180s
        over_time = 540s
        dpd_delay = 30s
        mobike = no
        local {
            auth = psk
            id = "@office"
        }
        remote {
            auth = psk
            id = "198.18.1.1"
        }
        children {
            neutron-00000000-0000-0000-0000-000000000301 {
                local_ts = 10.8.0.0/16, 10.9.0.0/16
                remote_ts = 10.1.0.0/24, 10.2.0.0/24
                esp_proposals = aes128-sha256-modp2048
                mode = tunnel
                life_time = 600s
                rekey_time = 300s
                rand_time = 100s
                start_action = none
            }
        }
    }
}
"#;
    let changes = "four life=600 own=office";
    assert_eq!(peer_config(connection_id(1), &tunnel(varied(changes)), true), expected);
    assert!(output(Swanctl, changes).strip_prefix(expected).unwrap().starts_with("secrets {\n"));
    let odd = peer_config(connection_id(1), &tunnel(varied("own=R&D protocol=ah-esp")), true);
    assert!(odd.contains("id = \"@R&D\"\n") && !odd.contains("UNSUPPORTED"), "{odd}");
}

#[test]
fn every_device_takes_the_defaults_and_gets_a_placeholder_for_the_key() {
    for format in devices() {
        let text = output(format, "");
        assert!(text.contains(KEY) && text.ends_with('\n'), "{text}");
        assert!(!text.contains("UNSUPPORTED") && !text.contains("secret key"), "{text}");
        assert_eq!(text.contains("not been tried on a device"), ![Swanctl, Libreswan].contains(&format));
    }
}

#[test]
fn settings_are_in_each_devices_words() {
    let long = format!("v1 aggressive cloud={}", "x".repeat(64));
    let table = [
        (Fortigate, "ike=aes-256-gcm-16 prf=sha384", "set proposal aes256gcm-prfsha384\n"),
        (
            Fortigate,
            "four",
            "src-subnet 10.9.0.0 255.255.0.0\n        set dst-subnet 10.1.0.0 255.255.255.0\n",
        ),
        (Fortigate, "over6", "set remote-gw6 2001:db8::1\n"),
        (Fortigate, "v1 aggressive cloud=c.example", "set peerid \"c.example\"\n"),
        (Fortigate, &long, "set peerid \"xxx"),
        (Fortigate, "response-only", "set auto-negotiate enable\n"),
        (CiscoAsa, "esp=aes-256-gcm-16", "encryption aes-gcm-256\n protocol esp integrity null\n"),
        (CiscoAsa, "v1 prf=sha1 hash=sha1", "transform-set os-00000000 esp-aes esp-sha-hmac\n"),
        (CiscoAsa, "nets6", "permit ip fd00:2::/64 fd00:1::/64\n"),
        (CiscoIos, "", "permit ip 10.128.1.0 0.0.0.255 10.1.0.0 0.0.0.255\n"),
        (CiscoIos, "", " dpd 30 18 periodic\n"),
        (CiscoIos, "protocol=ah", "transform-set os-00000000 ah-sha256-hmac\n"),
        (CiscoIos, "v1 own=a@b.example", " self-identity user-fqdn a@b.example\n"),
        (CiscoIos, "over6 nets6", "match identity remote address 2001:db8::1/128\n"),
        (JuniperSrx, "four", "traffic-selector ts-2-1 local-ip 10.9.0.0/16 remote-ip 10.1.0.0/24\n"),
        (JuniperSrx, "over6", "local-identity inet6 2001:db8::2\n"),
        (Mikrotik, "esp=aes-128-gcm-16", "enc-algorithms=aes-128-gcm \\\n    auth-algorithms=\"\" \\\n"),
        (Mikrotik, "transport", "tunnel=no src-address=198.18.0.1/32 dst-address=198.18.1.1/32\n"),
        (Mikrotik, "no-dpd", "dpd-interval=disable-dpd\n"),
        (Pfsense, "esp=aes-256-gcm-12", "Algorithms:  AES256-GCM, 96 bits\n"),
        (Vyos, "esp=aes-192-ccm-8", "proposal 1 encryption aes192ccm64\n"),
        (Vyos, "four", "tunnel 4 local prefix 10.9.0.0/16\n"),
        (Libreswan, "esp=aes-256-gcm-16 pfs=group20", "phase2alg=aes_gcm_c256;dh20\n"),
        (Libreswan, "own=a.example", "# @a.example 198.18.1.1 : PSK "),
        (Libreswan, "own=R&D", "leftid=\"@R&D\"\n"),
        (Libreswan, "peer=0.0.0.0 own=office", "left=%defaultroute\n"),
        (Swanctl, "own=#0a", "id = \"fqdn:#233061\"\n"),
        (
            Swanctl,
            "v1 four",
            "301-1 {\n                local_ts = 10.9.0.0/16\n                remote_ts = 10.1.0.0/24\n",
        ),
    ];
    for (format, changes, expected) in table {
        let text = output(format, changes);
        assert!(text.contains(expected) && !text.contains("UNSUPPORTED"), "{expected}\n{text}");
    }
}

#[test]
fn what_a_device_cannot_do_is_named_in_the_first_lines() {
    let long = format!("own={}", "x".repeat(64));
    let table = [
        (Fortigate, "protocol=ah", "protocol ah"),
        (Fortigate, "life=60", "IPsec lifetime 60. The range is 120 to 172800, so 120 is set"),
        (Fortigate, &long, "own identity of more than 63 characters"),
        (Fortigate, "v1 ike=aes-128-gcm-16", "IKE cipher aes-128-gcm-16"),
        (CiscoAsa, "v1 hash=sha1", "IKE hash sha256"),
        (CiscoAsa, "own=office", "own identity other than the address"),
        (CiscoAsa, "dpd=5", "DPD interval 5."),
        (CiscoIos, "nets6", "IPv6 subnets between IPv4 gateways"),
        (CiscoIos, "own=CN=office", "own identity of the type dn"),
        (CiscoIos, "cloud=why?", "cloud's identity, whose text is not safe"),
        (JuniperSrx, "transport", "transport mode"),
        (JuniperSrx, "ike-life=90000", "IKE lifetime 90000."),
        (Mikrotik, "hash=sha384", "IPsec hash sha384"),
        (Mikrotik, "dh=group31 pfs=group31", "PFS group 31"),
        (Pfsense, "esp=3des", "IPsec cipher 3des"),
        (Vyos, "v1 aggressive", "responding in aggressive mode"),
        (Libreswan, "dh=group2", "IKE group 2"),
        (Libreswan, "own=#0a", "own identity, whose text is not safe"),
        (Swanctl, "protocol=ah-esp", "protocol ah-esp"),
    ];
    for (format, changes, expected) in table {
        let text = output(format, changes);
        assert!(matches!(findings(&text)[..], [only] if only.starts_with(expected)), "{expected}\n{text}");
    }
}

#[test]
fn a_note_appears_only_where_it_applies() {
    let table = [
        (Fortigate, "", true),
        (Fortigate, "v1", false),
        (Fortigate, "no-dpd", false),
        (CiscoIos, "", false),
        (CiscoIos, "protocol=ah", false),
        (CiscoIos, "ike=3des", true),
        (CiscoIos, "esp=3des", true),
        (CiscoIos, "v1 dh=group5", true),
        (CiscoIos, "dh=group24", true),
        (CiscoIos, "v1 dh=group24", false),
    ];
    for (format, changes, expected) in table {
        let text = output(format, changes);
        assert_eq!(text.contains(" NOTE: "), expected, "{changes}\n{text}");
    }
}

#[test]
fn no_value_is_dropped_or_written_as_another() {
    fn each(key: &str, values: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
        values.into_iter().map(|value| format!("{key}={}", value.to_string())).collect()
    }
    let choices = [
        each("ike", Cipher::all()),
        each("esp", Cipher::all()),
        each("prf", Hash::ALL),
        each("hash", Hash::ALL),
        each("dh", DhGroup::ALL),
        each("pfs", DhGroup::ALL),
        each("protocol", Protocol::ALL),
        each("life", [60, 120, 3600, 86_400, u32::MAX]),
        each("ike-life", [60, 120, 3600, 86_400, u32::MAX]),
        each("own", ["198.18.0.1", "192.0.2.1", "2001:db8::9", "a.example", "a@b.example", "CN=a"]),
        each("cloud", ["198.18.1.1", "192.0.2.1", "2001:db8::9", "a.example", "a@b.example", "CN=a"]),
        ["", "four", "nets6", "over6", "over6 nets6", "transport", "no-dpd", "dpd=20"]
            .map(String::from)
            .into(),
    ];
    for format in devices() {
        for base in ["v2", "v1 prf=sha1 hash=sha1"] {
            for changes in &choices {
                let mut seen = BTreeSet::new();
                for change in changes {
                    let text = output(format, &format!("{base} {change}"));
                    if findings(&text).is_empty() {
                        assert!(!text.contains("UNSUPPORTED") && !text.contains("None"), "{text}");
                        assert!(seen.insert(commands(&text)), "{format:?} {base} {change}");
                    }
                }
                assert!(!seen.is_empty(), "{format:?} {base} {changes:?}");
            }
        }
    }
}

fn hostile(random: &mut fastrand::Rng, also: &[&str]) -> String {
    let mut pieces = vec![KEY, "a", "é", "東", "\u{202e}", "\u{2028}", "$(id)", "{{ 1 }}", "CN=", "%any"];
    pieces.extend(" #;$[]{}?<>&!`|*=,@~:/".split("").filter(|piece| !piece.is_empty()));
    pieces.extend(also);
    (0..random.usize(1..6)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}

#[test]
fn a_hostile_name_changes_only_the_label() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..60 {
        let name =
            format!("zq{}zq", hostile(&mut random, &["\n", "\r", "\"", "'", "\\", "\x1b[2J", "\u{9b}"]));
        let settings = named(&name, varied(""));
        let label = serde_json::to_value(&settings).unwrap()["label"].as_str().unwrap().to_owned();
        assert!(label.chars().all(|c| c.is_ascii_alphanumeric() || " .-".contains(c)), "{label}");
        for format in devices() {
            assert_eq!(render(&settings, format).unwrap().replace(&label, "office"), output(format, ""));
        }
    }
}

#[test]
fn a_hostile_identity_is_quoted_whole_or_left_out_and_named() {
    let mut random = fastrand::Rng::with_seed(2);
    for round in 0..200 {
        let text = format!("{}zq{}", ["", "@", "a@", "CN="][round % 4], hostile(&mut random, &[]));
        let identity: Identity = text.parse().unwrap();
        let mut settings =
            varied(["v2", "v1 prf=sha1 hash=sha1", "v1 aggressive prf=sha1 hash=sha1"][round % 3]);
        let end = if random.bool() { &mut settings.peer_id } else { &mut settings.local_id };
        *end = Some(identity.clone());
        let settings = named("office", settings);
        let value = identity.to_string().trim_start_matches('@').to_owned();
        for format in devices() {
            let output = render(&settings, format).unwrap();
            assert!(!output.contains(|c| c != '\n' && needs_escape(c)), "{output:?}");
            let lines: Vec<_> = output.lines().filter(|line| line.contains("zq")).collect();
            let is_named = findings(&output).iter().any(|finding| finding.contains("identity"));
            assert!(
                is_named || !lines.is_empty() || output.contains(&hex::encode(&value)),
                "{text}\n{output}"
            );
            let others = match format {
                Pfsense | Vyos => "@=, ",
                _ => "@",
            };
            for line in lines {
                let is_quoted =
                    [Swanctl, Libreswan].contains(&format) && line.contains(&format!("\"{identity}\""));
                let is_safe =
                    is_quoted || value.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c));
                assert!(is_safe && !value.contains(KEY), "{format:?}: {line}");
            }
        }
    }
}

#[test]
fn the_json_has_the_promised_fields_and_survives_the_socket() {
    let end = |address, net: &str| {
        let subnet = json!({"cidr": format!("{net}/24"), "address": net, "prefix_length": 24,
            "netmask": "255.255.255.0", "hostmask": "0.0.0.255"});
        json!({"address": address, "subnets": [subnet],
            "identity": {"type": "address", "value": address, "is_plain": true, "is_quotable": true}})
    };
    let expected = json!({
        "connection_id": "00000000-0000-0000-0000-000000000301",
        "name": "office", "label": "office", "short_name": "os-00000000", "key_placeholder": KEY,
        "own": end("198.18.0.1", "10.128.1.0"), "cloud": end("198.18.1.1", "10.1.0.0"),
        "gateway_ip_version": 4, "subnet_ip_version": 4, "response_only": false,
        "ike": {
            "version": 2, "aggressive": false, "hash": "sha256", "group": 14,
            "cipher": {"name": "aes-128", "mode": "cbc", "key_bits": 128, "tag_bytes": null},
            "lifetime": 3600, "rekey_by": 3060, "rekey_jitter": 180,
            "strongswan_proposal": "aes128-sha256-modp2048",
        },
        "ipsec": {
            "protocol": "esp", "mode": "tunnel", "hash": null, "group": 14,
            "cipher": {"name": "aes-256-gcm-16", "mode": "gcm", "key_bits": 256, "tag_bytes": 16},
            "lifetime": 3600, "rekey_by": 3060, "rekey_jitter": 180,
            "strongswan_proposal": "aes256gcm16-modp2048",
        },
        "dpd": {"interval": 30, "timeout": 120, "retries": 4},
    });
    let text = output(Json, "esp=aes-256-gcm-16");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&text).unwrap(), expected);
    assert_eq!(render(&serde_json::from_str(&text).unwrap(), Json).unwrap(), text);
}

fn own_template(bytes: Option<&[u8]>) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("own.html");
    bytes.inspect(|bytes| fs::write(&path, bytes).unwrap());
    render_file(&named("R&D\n\x1b[2J", varied("")), &path).map_err(|error| format!("{error:#}"))
}

#[test]
fn an_operators_template_has_the_variables_and_the_functions() {
    let table = [
        ("{{ name }}", "R&D\\n\\u{1b}[2J"),
        ("\u{feff}{% if dpd %}\r\n{{ cloud.address }}\r\n{% endif %}\r\nend\r\n", "198.18.1.1\nend\n"),
        ("{{ unsupported_settings | join }}: {{ choose('group', ike.group, [2]) }}", "group 14: UNSUPPORTED"),
    ];
    for (template, expected) in table {
        assert_eq!(own_template(Some(template.as_bytes())).as_deref(), Ok(expected));
    }
}

#[test]
fn a_fault_in_an_operators_template_names_the_file_and_the_line() {
    let large = vec![b'x'; (1 << 20) + 1];
    let table: [(Option<&[u8]>, _); 6] = [
        (None, "No such file"),
        (Some(b"a\n\xff"), "line 2 is not UTF-8"),
        (Some(b"\n{% if %}"), "own.html:2"),
        (Some(b"\n\n{{ own.missing }}"), "own.html:3"),
        (Some(b"{% if psk %}{% endif %}"), "undefined"),
        (Some(&large), "larger than 1 MiB"),
    ];
    for (bytes, fault) in table {
        let error = own_template(bytes).unwrap_err();
        assert!(error.contains("own.html") && error.contains(fault), "{error}");
    }
    let endless = render_file(&named("", varied("")), Path::new("/dev/zero")).unwrap_err();
    assert!(format!("{endless:#}").contains("larger than 1 MiB"));
}
