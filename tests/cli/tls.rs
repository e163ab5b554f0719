use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;

use leveret::message::LongString;
use leveret::outbox::Outbox;
use leveret::protocols::amqp::codec::frame::PROTOCOL_HEADER;
use leveret::protocols::amqp::codec::method::{ConnectionStartOk, ConnectionTune, Encode};
use leveret::protocols::amqp::codec::{Frame, MethodId};
use leveret::tls::{Connector, Settings, Stream, Version};
use rustix::process::Signal;

use crate::rig::{Process, wait_for};
use crate::{ConfigFile, assert_says, refusal};

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/certificates");
const SERVER: &str = "
    listeners.ssl.default = 127.0.0.1:0
    ssl_options.certfile = @/server.pem
    ssl_options.keyfile = @/server.key
";
const VERIFY: &str = "
    ssl_options.cacertfile = @/authority.pem
    ssl_options.verify = verify_peer
";

fn file(name: &str) -> Option<PathBuf> {
    Some(format!("{FILES}/{name}").into())
}

/// `@` stands for the directory of the certificates.
fn config(lines: &[&str]) -> ConfigFile {
    ConfigFile::new(&[SERVER, &lines.join("\n")].concat().replace('@', FILES))
}

fn start(lines: &[&str]) -> Process {
    let file = config(lines);
    let mut broker = Process::start(&file.flags());
    broker.address();
    broker
}

fn address(broker: &Process) -> String {
    broker.log().split_once("amqps://").unwrap().1.split_whitespace().next().unwrap().into()
}

fn anonymous() -> Settings {
    Settings { authorities: file("authority.pem"), ..Settings::default() }
}

fn holder_of(name: &str) -> Settings {
    let (certificate, key) = (file(&format!("{name}.pem")), file(&format!("{name}.key")));
    Settings { certificate, key, ..anonymous() }
}

/// Sends `bytes` over a stream that blocks, and returns which method comes back.
fn exchange(stream: &mut Stream, bytes: &[u8]) -> io::Result<MethodId> {
    stream.write_all(bytes)?;
    let mut answer = [0; 8192];
    loop {
        match stream.read(&mut answer) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(_) => {
                return Ok(MethodId::of(Frame::parse(&answer, 8192).unwrap().unwrap().payload));
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {} // Only the handshake came.
            Err(error) => return Err(error),
        }
    }
}

fn greet_as(broker: &Process, host: &str, settings: &Settings) -> io::Result<Stream> {
    let socket = mio::net::TcpStream::from_std(TcpStream::connect(address(broker))?);
    let mut stream = Connector::new(settings)?.connect(host, socket)?;
    exchange(&mut stream, PROTOCOL_HEADER)?;
    Ok(stream)
}

fn greet(broker: &Process, settings: &Settings) -> io::Result<Stream> {
    greet_as(broker, "127.0.0.1", settings)
}

/// With PLAIN it is `guest` who tries.
fn logs_in(mut stream: Stream, mechanism: &str) -> bool {
    let (mut outbox, response) = (Outbox::default(), LongString(b"\0guest\0guest"));
    outbox.method(0, ConnectionStartOk { mechanism, response, ..Default::default() });
    exchange(&mut stream, &outbox.take_bytes()).is_ok_and(|method| method == ConnectionTune::ID)
}

#[test]
fn both_versions_are_served_unless_one_is_named() {
    let only = |version| Settings { versions: Some(vec![version]), ..anonymous() };
    let broker = start(&[]);
    assert!(logs_in(greet(&broker, &only(Version::Tls12)).unwrap(), "PLAIN"));
    assert!(logs_in(greet(&broker, &only(Version::Tls13)).unwrap(), "PLAIN"));
    let broker = start(&["ssl_options.versions.1 = tlsv1.3"]);
    assert!(greet(&broker, &only(Version::Tls12)).is_err());
    assert!(greet(&broker, &only(Version::Tls13)).is_ok());
}

#[test]
fn a_client_checks_the_server_s_authority_and_name() {
    let broker = start(&[]);
    let distrustful = Settings { authorities: file("other.pem"), ..Settings::default() };
    assert_says(&greet(&broker, &distrustful).err().unwrap().to_string(), "UnknownIssuer");
    let mistaken = greet_as(&broker, "elsewhere.example", &anonymous());
    assert_says(&mistaken.err().unwrap().to_string(), "not valid for name");
}

#[test]
fn intermediates_are_taken_from_among_the_authorities() {
    let own = "ssl_options.certfile = @/indirect.pem\nssl_options.keyfile = @/indirect.key";
    assert!(greet(&start(&[own]), &anonymous()).is_err());
    let broker = start(&[own, "ssl_options.cacertfile = @/intermediate.pem"]);
    assert!(greet(&broker, &anonymous()).is_ok());
}

#[test]
fn a_client_certificate_is_required_unless_it_is_made_optional() {
    let strict = start(&[VERIFY]);
    let lenient = start(&[VERIFY, "ssl_options.fail_if_no_peer_cert = false"]);
    for (broker, admits_anonymous) in [(strict, false), (lenient, true)] {
        assert_eq!(greet(&broker, &anonymous()).is_ok(), admits_anonymous);
        assert!(greet(&broker, &holder_of("stranger")).is_err());
        assert!(greet(&broker, &holder_of("client")).is_ok());
        assert_says(&broker.log(), "TLS failed");
    }
}

#[test]
fn a_certificate_is_a_login_only_where_the_operator_says_so() {
    let by_name = "ssl_cert_login_from = common_name\ndefault_user = worker";
    let by_subject = r"default_user = O=Hares\, Ltd,CN=worker";
    let external = "auth_mechanisms.1 = EXTERNAL";
    for (lines, mechanism, is_let_in) in [
        (&[by_name, external][..], "EXTERNAL", true),
        (&[by_subject, external], "EXTERNAL", true),
        (&["default_user = worker", external], "EXTERNAL", false),
        (&[by_name], "EXTERNAL", false),
        (&[external], "PLAIN", false),
    ] {
        let broker = start(&[&[VERIFY], lines].concat());
        let stream = greet(&broker, &holder_of("client")).unwrap();
        assert_eq!(logs_in(stream, mechanism), is_let_in, "{lines:?}: {}", broker.log());
    }
}

#[test]
fn a_certificate_s_names_are_spelt_as_in_rabbitmq() {
    let alternative = "ssl_cert_login_from = subject_alternative_name\nssl_cert_login_san_";
    for (part, user) in [
        (String::new(), r"2.5.4.9=Main St,2.5.4.17=8001,SERIALNUMBER=42,CN=M\C3\BCller"),
        ("ssl_cert_login_from = common_name".into(), "Müller"),
        (format!("{alternative}index = 1"), "second.test"),
        (format!("{alternative}type = uri"), "spiffe://test/ann"),
        (format!("{alternative}type = other_name"), "ann"),
    ] {
        let user = format!("default_user = {user}");
        let broker = start(&[VERIFY, "auth_mechanisms.1 = EXTERNAL", &part, &user]);
        let stream = greet(&broker, &holder_of("named")).unwrap();
        assert!(logs_in(stream, "EXTERNAL"), "{user}: {}", broker.log());
    }
    let broker = start(&[VERIFY, &format!("{alternative}type = email")]);
    greet(&broker, &holder_of("client")).unwrap();
    assert_says(&broker.log(), "CN=worker' cannot log in with EXTERNAL");
}

#[test]
fn an_expired_authority_vouches_for_nobody() {
    let broker = start(&[VERIFY, "ssl_options.cacertfile = @/with-expired.pem"]);
    assert!(greet(&broker, &holder_of("client")).is_ok());
    assert!(greet(&broker, &holder_of("of-expired")).is_err());
    assert!(greet(&broker, &holder_of("of-under-expired")).is_err());
    assert_says(&broker.log(), "its authority in cacertfile has expired");

    let own = "ssl_options.certfile = @/of-expired.pem\nssl_options.keyfile = @/of-expired.key";
    let trusting = Settings { authorities: file("with-expired.pem"), ..Settings::default() };
    assert_says(&greet(&start(&[own]), &trusting).err().unwrap().to_string(), "has expired");
}

#[test]
fn depth_limits_the_intermediates_of_a_client() {
    let authorities = "ssl_options.cacertfile = @/with-intermediate.pem";
    for depth in [0, 1] {
        let broker = start(&[VERIFY, authorities, &format!("ssl_options.depth = {depth}")]);
        assert!(greet(&broker, &holder_of("client")).is_ok());
        assert_eq!(greet(&broker, &holder_of("indirect")).is_ok(), depth == 1);
    }
}

#[test]
fn of_the_listed_versions_and_ciphers_those_that_are_strong_are_served() {
    let broker = start(&["
        ssl_options.versions.1 = tlsv1.2
        ssl_options.versions.2 = tlsv1.1
        ssl_options.ciphers.1 = ECDHE-ECDSA-AES256-GCM-SHA384
        ssl_options.ciphers.2 = AES128-SHA
        ssl_options.honor_ecc_order = true
        ssl_options.password = hush"]);
    let offering = |cipher: &str| Settings { ciphers: vec![cipher.into()], ..anonymous() };
    assert!(greet(&broker, &offering("ECDHE-ECDSA-AES256-GCM-SHA384")).is_ok());
    assert!(greet(&broker, &offering("ECDHE-ECDSA-AES128-GCM-SHA256")).is_err());
    assert!(greet(&broker, &offering("TLS_AES_256_GCM_SHA384")).is_err());
    for warning in ["tlsv1.1 is never offered", "AES128-SHA", "ssl_options.password has no effect"]
    {
        assert_says(&broker.log(), warning);
    }
    assert!(!broker.log().contains("hush"));
}

#[test]
fn sighup_takes_a_new_certificate_and_keeps_the_old_one_if_it_is_bad() {
    let both = tempfile::NamedTempFile::new().unwrap();
    let install = |certificate, key| {
        let parts = [certificate, key].map(|name| fs::read(file(name).unwrap()).unwrap());
        fs::write(&both, parts.concat()).unwrap();
    };
    install("server.pem", "server.key");
    let path = both.path().display();
    let broker = start(&[&format!("ssl_options.certfile = {path}\nssl_options.keyfile = {path}")]);
    let hang_up = |said| {
        broker.signal(Signal::HUP);
        wait_for(|| broker.log().contains(said).then_some(()));
    };

    install("stranger.pem", "server.key");
    hang_up("the key is not its own; the old certificate stays");
    let earlier = greet(&broker, &anonymous()).unwrap();

    install("stranger.pem", "stranger.key");
    hang_up("read again");
    assert!(greet(&broker, &anonymous()).is_err());
    assert!(greet(&broker, &Settings { authorities: file("other.pem"), ..anonymous() }).is_ok());
    assert!(logs_in(earlier, "PLAIN"));
}

#[test]
fn a_bad_set_up_stops_the_start_and_names_the_file() {
    for (line, complaint) in [
        ("ssl_options.certfile = @/missing.pem", "missing.pem for TLS: No such file"),
        ("ssl_options.certfile = @/server.key", "server.key for TLS: it holds no certificate"),
        ("ssl_options.keyfile = @/client.pem", "client.pem for TLS: it holds no private key"),
        ("ssl_options.verify = verify_peer", "needs the authorities"),
        ("ssl_options.versions.1 = tlsv1.1", "list tlsv1.2 or tlsv1.3"),
        ("ssl_options.ciphers.1 = AES128-SHA", "no listed cipher is supported"),
        (
            "ssl_options.certfile = @/p521.pem\nssl_options.keyfile = @/p521.key",
            "P-521; make a new",
        ),
        (
            "ssl_options.certfile = @/version-1.pem",
            "version 1 certificate, and version 3 is needed",
        ),
        ("ssl_options.fail_if_no_peer_cert = true", "needs verify"),
    ] {
        assert_says(&refusal(&config(&["listeners.tcp = none", line]).flags()), complaint);
    }
}

#[test]
fn plain_amqp_or_silence_on_the_tls_port_is_cut_off() {
    let limits =
        ["handshake_timeout = 100", "ssl_handshake_timeout = 100\nhandshake_timeout = 9999999"];
    for (limit, bytes) in [(limits[0], &PROTOCOL_HEADER[..]), (limits[0], b""), (limits[1], b"")] {
        let broker = start(&[limit]);
        let (mut socket, mut answer) = (TcpStream::connect(address(&broker)).unwrap(), Vec::new());
        socket.write_all(bytes).unwrap();
        socket.read_to_end(&mut answer).unwrap();
        assert!(answer.len() < 32, "more than an alert came");
    }
}

#[cfg(feature = "admin")]
#[test]
fn https_borrows_the_certificate_and_asks_browsers_for_none() {
    let broker = start(&[VERIFY, "management.ssl.port = 0"]);
    let log = broker.log();
    let address = log.split_once("https://").unwrap().1.split_whitespace().next().unwrap();
    let socket = mio::net::TcpStream::from_std(TcpStream::connect(address).unwrap());
    let mut stream = Connector::new(&anonymous()).unwrap().connect("127.0.0.1", socket).unwrap();
    stream
        .write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        .unwrap();
    let mut answer = Vec::new();
    while stream.read_to_end(&mut answer).is_err_and(|it| it.kind() == ErrorKind::WouldBlock) {}
    assert!(answer.starts_with(b"HTTP/1.1 200"));
}

#[cfg(feature = "bench")]
#[test]
fn the_benchmark_loses_nothing_over_tls_when_the_sockets_fill() {
    let broker = start(&[]);
    let url = format!("amqps://{}?cacertfile={FILES}/authority.pem", address(&broker));
    let flags = ["bench", "--url", &url, "--size", "3000000", "--count", "12"];
    let output = crate::leveret(&flags).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[cfg(feature = "admin")]
#[test]
fn a_shovel_logs_in_with_its_certificate() {
    let login =
        "auth_mechanisms.1 = EXTERNAL\nssl_cert_login_from = common_name\ndefault_user = worker";
    let hub = start(&[VERIFY, login]);
    let files = format!(
        "cacertfile={FILES}/authority.pem&certfile={FILES}/client.pem&keyfile={FILES}/client.key"
    );
    let uri = format!("amqps://{}?{files}&auth_mechanism=external", address(&hub));
    let shovel = ConfigFile::new(&format!(
        r#"{{"parameters": [{{"component": "shovel", "vhost": "/", "name": "up", "value":
        {{"src-uri": "amqp://", "src-queue": "a", "dest-uri": "{uri}", "dest-queue": "b"}}}}]}}"#
    ));
    let scratch = tempfile::tempdir().unwrap();
    let directory = scratch.path().to_str().unwrap();
    let mut edge = Process::start(&["--data-dir", directory, "--definitions", shovel.flags()[2]]);
    edge.address();
    wait_for(|| {
        let status = crate::leveret(&["ctl", "--data-dir", directory, "shovel_status"]).output();
        String::from_utf8(status.unwrap().stdout).unwrap().contains("running").then_some(())
    });
}
