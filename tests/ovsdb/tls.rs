//! TLS with certificates from ovs-pki and openssl, against ovsdb-server's OpenSSL.

use neutron_ovn_vpn_agent::{
    ovsdb::{Remote, SouthboundSettings, SwitchSettings, TlsFiles},
    tls::{self, Identity, Trust, Version, Versions, rustls::ProtocolVersion},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::{
    southbound,
    support::{Folder, until},
    switch,
};

const CA: &str = "pki/switchca/cacert.pem";
const OTHER_CA: &str = "pki/controllerca/cacert.pem";
const LISTEN: &str =
    "--remote=pssl:0:127.0.0.1 -p $PWD/server-privkey.pem -c $PWD/server-cert.pem -C $PWD/trusted.pem";

impl Folder {
    async fn ovs_pki(&self, arguments: &str) {
        self.run(&format!("ovs-pki --dir=$PWD/pki --log=$PWD/pki.log --batch --force {arguments}")).await;
    }

    /// Two authorities, and certificates of the first for the server and for gw1.
    async fn with_pki() -> Self {
        let folder = Self::new();
        for arguments in ["init", "req+sign server switch", "-u req+sign gw1 switch"] {
            folder.ovs_pki(arguments).await;
        }
        folder.run(&format!("cp {CA} trusted.pem; cp {CA} ca.pem")).await;
        folder
    }

    /// Signs the request of `name` again. Without extensions, the certificate is X.509 v1.
    async fn reissue(&self, name: &str, authority: &str, options: &str) {
        let signer = format!("-CA pki/{authority}/cacert.pem -CAkey pki/{authority}/private/cakey.pem");
        self.run(&format!("openssl x509 -req -in {name}-req.pem -out {name}-cert.pem {signer} {options}"))
            .await;
    }

    fn tls_files(&self) -> TlsFiles {
        TlsFiles {
            private_key: Some(self.path("gw1-privkey.pem")),
            certificate: Some(self.path("gw1-cert.pem")),
            ca_certificate: Some(self.path("ca.pem")),
        }
    }

    async fn ssl(&self, server: &str) -> Remote {
        Remote::Ssl { host: "127.0.0.1".into(), port: self.port(server).await }
    }

    fn ca_file(&self, name: &str, check_name: bool) -> Trust {
        Trust::CaFile { path: self.path(name), check_name }
    }

    /// Shakes hands with a server that has the present certificate, taking it to be `name`.
    async fn handshake(
        &self,
        trust: &Trust,
        name: &str,
        versions: Versions,
    ) -> Result<ProtocolVersion, String> {
        self.run(&format!("rm -f sb.db sb.log; ovsdb-tool create sb.db {}", southbound::SCHEMA)).await;
        let _server = self.serve("sb", &format!("sb.db {LISTEN}")).await;
        self.run("cat gw1-cert.pem gw1-privkey.pem >both.pem").await;
        let identity = Identity { certificate: self.path("both.pem"), key: None };
        let connector = TlsConnector::from(tls::client_config(trust, Some(&identity), versions).unwrap());
        let socket = TcpStream::connect(("127.0.0.1", self.port("sb").await)).await.unwrap();
        let stream = connector.connect(name.to_owned().try_into().unwrap(), socket).await;
        Ok(stream.map_err(|error| error.to_string())?.get_ref().1.protocol_version().unwrap())
    }

    async fn refusal(&self, trust: &Trust, name: &str) -> String {
        self.handshake(trust, name, Versions::default()).await.unwrap_err()
    }
}

#[tokio::test]
async fn the_chain_is_checked_both_ways_and_new_files_need_no_restart() {
    let folder = Folder::with_pki().await;
    let _server = folder.southbound(LISTEN).await;
    let settings = southbound::settings([folder.ssl("sb").await]);
    southbound::start_heartbeat(settings.clone()).down("ssl: needs a private key").await;

    folder.run(&format!("cp {OTHER_CA} ca.pem")).await;
    let mut events = southbound::start_heartbeat(SouthboundSettings { tls: folder.tls_files(), ..settings });
    events.down("UnknownIssuer").await;
    folder.run(&format!("cp {CA} ca.pem")).await;
    events.registered().await;

    folder.ovs_pki("-u req+sign gw1 controller").await;
    folder.appctl("sb", "ovsdb-server/reconnect").await;
    // Its alert can be lost to the reset that follows it, so the server's log is the witness.
    until("the server refuses us", async || folder.log("sb").contains("verify failed")).await;
    folder.ovs_pki("-u req+sign gw1 switch").await;
    events.registered().await;
}

/// The test and the heartbeat share one thread, which a read of the pipe would stop for good.
#[tokio::test]
async fn a_tls_file_that_hangs_does_not_stop_the_heartbeats_thread() {
    let folder = Folder::with_pki().await;
    let _server = folder.southbound(LISTEN).await;
    folder.run("rm ca.pem; mkfifo pipe; ln -s pipe ca.pem").await;
    let settings = southbound::settings([folder.ssl("sb").await]);
    let mut events = southbound::start_heartbeat(SouthboundSettings { tls: folder.tls_files(), ..settings });
    events.down("no answer").await;

    folder.run(&format!("rm ca.pem; cp {CA} ca.pem; cat {CA} >pipe")).await;
    events.registered().await;
}

#[tokio::test]
async fn the_local_switch_works_over_ssl_with_v1_certificates() {
    let folder = Folder::with_pki().await;
    for name in ["server", "gw1"] {
        folder.reissue(name, "switchca", "").await;
        assert!(folder.run(&format!("openssl x509 -text -in {name}-cert.pem")).await.contains("Version: 1"));
    }
    let _server = folder.local_database(LISTEN).await;
    let settings = SwitchSettings { tls: folder.tls_files(), ..switch::settings(folder.ssl("ovs").await) };
    let (switch, mut events) = switch::start(settings);
    events.connected().await;
    let plugs = futures::future::join_all((0..200).map(|number| switch.plug(switch::request(number)))).await;
    assert!(plugs.iter().all(Result::is_ok), "{plugs:?}");
    assert_eq!(folder.vsctl("list-ports br-int").await.lines().count(), 200);
}

#[tokio::test]
async fn each_kind_of_trust_accepts_what_it_should_and_no_more() {
    let folder = Folder::with_pki().await;
    let (chain, chain_and_name) = (folder.ca_file(CA, false), folder.ca_file(CA, true));
    let any = Versions::default();
    let old = Versions { maximum: Some(Version::Tls12), ..any };

    folder.run("echo subjectAltName=DNS:broker.example >extensions").await;
    folder.reissue("server", "switchca", "-extfile extensions").await;
    assert_eq!(folder.handshake(&chain_and_name, "broker.example", any).await, Ok(ProtocolVersion::TLSv1_3));
    assert_eq!(folder.handshake(&chain, "other.example", old).await, Ok(ProtocolVersion::TLSv1_2));
    assert_eq!(folder.handshake(&Trust::Nothing, "other.example", any).await, Ok(ProtocolVersion::TLSv1_3));
    assert!(folder.refusal(&chain_and_name, "other.example").await.contains("not valid for name"));
    assert!(folder.refusal(&Trust::System, "broker.example").await.contains("UnknownIssuer"));

    // X.509 v1: sound, expired, from another authority, and from one that only has the right name.
    folder.reissue("server", "switchca", "").await;
    assert_eq!(folder.handshake(&chain, "any", old).await, Ok(ProtocolVersion::TLSv1_2));
    assert!(folder.refusal(&folder.ca_file(OTHER_CA, false), "any").await.contains("UnknownIssuer"));
    folder.run(&format!("openssl x509 -in {CA} -signkey gw1-privkey.pem -out namesake.pem")).await;
    assert!(folder.refusal(&folder.ca_file("namesake.pem", false), "any").await.contains("UnknownIssuer"));
    folder.reissue("server", "switchca", "-days -1").await;
    assert!(folder.refusal(&chain, "any").await.contains("Expired"));

    folder.run("openssl req -x509 -key server-privkey.pem -subj /CN=self -out server-cert.pem").await;
    assert_eq!(
        folder.handshake(&folder.ca_file("server-cert.pem", false), "any", any).await,
        Ok(ProtocolVersion::TLSv1_3)
    );
    assert!(folder.refusal(&chain, "any").await.contains("invalid peer certificate"));
}

#[tokio::test]
async fn a_bad_file_is_named_and_never_quoted() {
    let folder = Folder::with_pki().await;
    folder.run("head -n 5 gw1-privkey.pem >cut.pem").await;
    folder.run("openssl pkey -in gw1-privkey.pem -aes128 -passout pass:secret -out locked.pem").await;
    let secret = folder.run("sed -n 3p gw1-privkey.pem").await;
    for (ca, certificate, key, fault) in [
        (
            "absent.pem",
            "gw1-cert.pem",
            "gw1-privkey.pem",
            "absent.pem as the TLS CA certificate: No such file",
        ),
        (CA, "gw1-privkey.pem", "gw1-privkey.pem", "as the TLS certificate: it holds no PEM certificate"),
        (CA, "gw1-cert.pem", "cut.pem", "cut.pem as the TLS private key: its PEM text is cut short"),
        (CA, "gw1-cert.pem", "locked.pem", "locked.pem as the TLS private key: it holds no unencrypted"),
        (CA, "server-cert.pem", "gw1-privkey.pem", "does not belong to the certificate"),
    ] {
        let identity = Identity { certificate: folder.path(certificate), key: Some(folder.path(key)) };
        let error = tls::client_config(&folder.ca_file(ca, false), Some(&identity), Versions::default());
        let error = error.unwrap_err().to_string();
        assert!(error.contains(fault) && !error.contains(&secret), "{error}");
    }
    let crossed = Versions { minimum: Some(Version::Tls13), maximum: Some(Version::Tls12) };
    assert!(matches!(tls::client_config(&Trust::Nothing, None, crossed), Err(tls::Error::NoVersion)));
}
