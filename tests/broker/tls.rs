//! TLS on the Remoting and gRPC ports.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::client::Client;
use crate::command::{feed, run};
use crate::grpc::client::{GrpcClient, RUNTIME, block_on, normal};
use crate::server::Server;
use crate::support::{scratch, wait_until};

const OWN_CERTIFICATE: &str = "--set tls.server.certPath=broker.pem --set tls.server.keyPath=broker.key";

struct Authority(CertifiedIssuer<'static, KeyPair>);

fn pem(label: &str, der: &[u8]) -> String {
    let text = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, der);
    format!("-----BEGIN {label}-----\n{text}\n-----END {label}-----\n")
}

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn save(&self, path: &Path) {
        std::fs::write(path, pem("CERTIFICATE", self.0.der())).unwrap();
    }

    /// Writes `NAME.pem` and `NAME.key`, for the address 127.0.0.1.
    fn issue(&self, dir: &Path, name: &str) {
        self.issue_until(dir, name, 4000);
    }

    fn issue_until(&self, dir: &Path, name: &str, year: i32) {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let certificate = params.signed_by(&key, &self.0).unwrap();
        std::fs::write(
            dir.join(format!("{name}.key")),
            pem("PRIVATE KEY", &key.serialize_der()),
        )
        .unwrap();
        std::fs::write(dir.join(format!("{name}.pem")), pem("CERTIFICATE", certificate.der())).unwrap();
    }

    /// A client that trusts this authority, and shows the certificate in `identity` with the extension `.pem`.
    fn connector(&self, identity: Option<&Path>) -> TlsConnector {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[allow(deprecated, reason = "the broker is built with this provider")]
        let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.unwrap().with_root_certificates(roots);
        let config = match identity {
            Some(path) => {
                let certificate = CertificateDer::from_pem_file(path.with_extension("pem")).unwrap();
                let key = PrivateKeyDer::from_pem_file(path.with_extension("key")).unwrap();
                builder.with_client_auth_cert(vec![certificate], key).unwrap()
            }
            None => builder.with_no_client_auth(),
        };
        Arc::new(config).into()
    }
}

fn connect(connector: &TlsConnector, address: &str) -> io::Result<TlsStream<TcpStream>> {
    block_on(async {
        let socket = TcpStream::connect(address).await?;
        connector.connect("127.0.0.1".try_into().unwrap(), socket).await
    })
}

/// A Remoting client whose bytes go through a tunnel.
fn remoting_over(mut stream: TlsStream<TcpStream>) -> Client {
    let entrance = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let client = Client::to(&entrance.local_addr().unwrap().to_string());
    let (mut plain, _) = block_on(entrance.accept()).unwrap();
    RUNTIME.spawn(async move { tokio::io::copy_bidirectional(&mut plain, &mut stream).await });
    client
}

#[test]
fn each_port_serves_plain_and_tls_connections_side_by_side() {
    let dir = scratch();
    let authority = Authority::new();
    authority.issue(dir.path(), "broker");
    let server = Server::start(dir.path(), &format!("{OWN_CERTIFICATE} --topic t:1"));
    let connector = authority.connector(None);
    let mut secure = remoting_over(connect(&connector, server.address()).unwrap());
    // A plain connection would get this one by `sendfile`.
    let large = "0123456789".repeat(90_000);
    secure.send("t", "", &large).ok();
    server.client().send("t", "", "plain").ok();
    let secure_grpc = GrpcClient::over(connect(&connector, server.grpc_address()).unwrap());
    secure_grpc.send(normal("t", "secure gRPC")).ok();
    server.grpc().send(normal("t", "plain gRPC")).ok();
    assert!(secure.await_bodies("t", 4) == [&large, "plain", "secure gRPC", "plain gRPC"]);
}

#[test]
fn enforcing_tells_a_plain_client_why_it_is_refused_and_disabled_takes_no_tls() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--set tls.server.mode=enforcing");
    server.client().send("t", "", "m").fails(16, "only TLS");
    server.grpc().send(normal("t", "m")).has_status(40300, "only TLS");
    run(dir.path(), &format!("ping {}", server.address())).ok();
    let connector = Authority::new().connector(None);
    let self_signed = connect(&connector, server.address()).unwrap_err();
    assert!(self_signed.to_string().contains("certificate"), "{self_signed}");
    server.stop();

    let server = Server::start(dir.path(), "--set tls.server.mode=disabled");
    connect(&connector, server.grpc_address()).unwrap_err();
    wait_until("it is logged", || server.errors().contains("TLS, which is off"));
}

#[test]
fn new_files_hold_for_new_connections_and_bad_ones_for_none() {
    let dir = scratch();
    let [old, new] = [Authority::new(), Authority::new()];
    old.issue(dir.path(), "broker");
    let server = Server::start(dir.path(), OWN_CERTIFICATE);
    let mut early = remoting_over(connect(&old.connector(None), server.address()).unwrap());
    std::fs::write(dir.path().join("broker.pem"), "half a file").unwrap();
    wait_until("it is logged", || {
        server.errors().contains("old certificates stay in use")
    });
    connect(&old.connector(None), server.address()).unwrap();
    new.issue(dir.path(), "broker");
    wait_until("the new one is shown", || {
        connect(&new.connector(None), server.grpc_address()).is_ok()
    });
    early.send("t", "", "m").ok();

    assert!(!server.errors().contains("has expired"));
    new.issue_until(dir.path(), "broker", 2001);
    assert!(server.reload().contains("has expired"));
}

#[test]
fn a_required_client_certificate_must_be_of_the_trusted_authority() {
    let dir = scratch();
    let authority = Authority::new();
    authority.save(&dir.path().join("ca.pem"));
    authority.issue(dir.path(), "broker");
    authority.issue(dir.path(), "friend");
    Authority::new().issue(dir.path(), "stranger");
    let requiring = "--set tls.server.need.client.auth=require --set tls.server.trustCertPath=ca.pem";
    let permissive = Server::start(dir.path(), &format!("{OWN_CERTIFICATE} {requiring}"));
    assert!(permissive.errors().contains("enforcing"));
    permissive.stop();

    let args = format!("{OWN_CERTIFICATE} {requiring} --set tls.server.mode=enforcing");
    let server = Server::start(dir.path(), &args);
    let is_served = |name: Option<&str>| {
        let connector = authority.connector(name.map(|name| dir.path().join(name)).as_deref());
        let mut client = remoting_over(connect(&connector, server.address()).unwrap());
        client.start(105, serde_json::json!({"topic": "t"}), b"");
        client.read().is_some()
    };
    assert_eq!(
        [Some("friend"), Some("stranger"), None].map(is_served),
        [true, false, false]
    );
}

#[test]
fn a_file_that_cannot_be_used_stops_the_start_and_is_named() {
    let dir = scratch();
    let authority = Authority::new();
    authority.issue(dir.path(), "broker");
    authority.issue(dir.path(), "other");
    let key = std::fs::read_to_string(dir.path().join("broker.key")).unwrap();
    std::fs::write(dir.path().join("flat.key"), key.replace('\n', " ")).unwrap();
    std::fs::write(dir.path().join("der.pem"), authority.0.der()).unwrap();
    for (certificate, key, words) in [
        ("broker.pem", "flat.key", "lost its line breaks"),
        ("der.pem", "broker.key", "not PEM text"),
        ("missing.pem", "broker.key", "missing.pem"),
        ("broker.key", "broker.key", "broker.key has no certificate"),
        ("broker.pem", "broker.pem", "no unencrypted private key"),
        ("broker.pem", "other.key", "must be that of the first certificate"),
    ] {
        let args = format!("--set tls.server.certPath={certificate} --set tls.server.keyPath={key}");
        let command = Server::command(dir.path(), &format!("{} {args}", crate::server::ANY_PORTS));
        assert!(feed(command, "").fails(2, &[words]).err.len() < 200);
    }
}

#[test]
fn the_brokers_own_requests_use_tls_if_asked_to() {
    let dirs = [scratch(), scratch()];
    let authority = Authority::new();
    authority.issue(dirs[0].path(), "broker");
    authority.save(&dirs[1].path().join("ca.pem"));
    let enforcing = format!("{OWN_CERTIFICATE} --set tls.server.mode=enforcing");
    let name_server = Server::start(dirs[0].path(), &enforcing);
    // The first broker stands in for a NameServer. It counts a registration as not served only if that came over TLS.
    let dialling = format!(
        "--set useTLS=true --set tls.client.trustCertPath=ca.pem --set namesrvAddr={}",
        name_server.address()
    );
    let other = Server::start(dirs[1].path(), &dialling);
    wait_until("its request has arrived", || {
        name_server.metric(r#"refused_requests_total{reason="not_served"}"#) > 0.0
    });
    assert!(!other.errors().contains("only TLS"));
}
