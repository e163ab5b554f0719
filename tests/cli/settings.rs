use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixDatagram;

use leveret::protocols::amqp::client::{Client, Event, Inbox};
use leveret::protocols::amqp::codec::Method;
use leveret::time::Moment;
use rustix::process::Signal;

use crate::rig::{Connection, Process};
use crate::{ConfigFile, assert_says, leveret, refusal};

fn printed(arguments: &[&str]) -> String {
    let output = leveret(arguments).output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

/// The heartbeat and the frame size that the broker proposes.
fn tuning(broker: &mut Process) -> (u16, u32) {
    Connection::dial(broker.address()).expect(|event| match event {
        Event::Method(_, Method::ConnectionTune(tune)) => Some((tune.heartbeat, tune.frame_max)),
        _ => None,
    })
}

fn logs_in(address: SocketAddr, url: &str) -> bool {
    let mut socket = TcpStream::connect(address).unwrap();
    let mut client = Client::new(&url.parse().unwrap(), "test", Moment(0));
    let mut inbox = Inbox::default();
    loop {
        socket.write_all(&client.outbox.take_bytes()).unwrap();
        assert_ne!(inbox.read_from(&mut socket).unwrap().0, 0);
        while let Some(event) = client.next_event(&mut inbox).unwrap() {
            if let Event::Opened | Event::Closed(_) = event {
                return matches!(event, Event::Opened);
            }
        }
    }
}

#[test]
fn the_manual_names_every_flag_and_key_in_the_help() {
    let (help, manual) = (printed(&["--help"]), include_str!("../../docs/configuration.md"));
    let words = help.split_once("Listening:").unwrap().1.split([' ', '\n', '[', ']', ',']);
    let names: Vec<_> = words.filter(|it| it.starts_with("--") || it.contains('_')).collect();
    assert!(names.contains(&"--port") && names.contains(&"ssl_options.certfile"));
    for name in names {
        assert_says(manual, name.trim_matches(['(', ')', ':', ';', '`']));
    }
    assert_eq!(printed(&["--version"]), format!("leveret {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn a_bad_command_line_is_refused_by_name() {
    for (arguments, complaint) in [
        (&["--prot", "1"][..], "'prot'"),
        (&["serve"], "'serve' is neither"),
        (&["--port", "70000"], "--port: '70000' is not a port"),
        (&["--bind", "everywhere"], "not an IP address"),
        (&["--memory-budget", "16"], "not a size from 64KiB"),
        (&["--memory-budget", "1,5GB"], "not a size"),
        (&["--memory-budget", "99999999999TiB"], "not a size"),
        (&["--sync-interval", "5"], "not a time such as 500ms"),
        (&["--in-memory", "--data-dir", "data"], "not both"),
        (&["--in-memory", "--port", "none"], "nothing would listen"),
        (&["--config", "missing.conf"], "cannot read missing.conf"),
        (&["repair", "now"], "'now' is neither"),
        (&[], "HOME is not set"),
    ] {
        assert_says(&refusal(arguments), complaint);
    }
}

#[test]
fn a_port_in_use_is_named() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = holder.local_addr().unwrap().to_string();
    let complaint = refusal(&["--in-memory", "--port", &address, "--http-port", "none"]);
    assert_says(&complaint, &format!("AMQP on {address}: the port is in use"));
}

#[test]
fn tcp_keepalive_is_on_unless_it_is_turned_off() {
    for (flags, timer) in [(&[][..], "02"), (&["--tcp-keepalive", "false"], "00")] {
        let mut broker = Process::start(&[&["--in-memory"], flags].concat());
        let (_client, port) = (broker.connect(), broker.address().port());
        // The kernel's table shows which timer runs on each established socket. 02 is keepalive.
        crate::rig::wait_for(|| {
            let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
            let mut rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
            let row = rows.find(|it| it[1].ends_with(&format!(":{port:04X}")) && it[3] == "01")?;
            row[5].starts_with(timer).then_some(())
        });
    }
}

#[test]
fn repair_makes_no_directory() {
    let scratch = tempfile::tempdir().unwrap();
    let missing = scratch.path().join("typo");
    assert_says(
        &refusal(&["repair", "--data-dir", missing.to_str().unwrap()]),
        "no data directory",
    );
    assert!(!missing.exists());
}

#[test]
fn a_file_is_read_as_people_save_it_and_flags_override_it() {
    let text =
        "\u{feff}heartbeat=5\r\n\r\n # a note\r\n\tframe_max = 0.5 MiB # more\r\nheartbeat = 7";
    let file = ConfigFile::new(text);
    assert_eq!(tuning(&mut Process::start(&file.flags())), (7, 512 << 10));
    let flags = [&file.flags()[..], &["--frame-max", "8kB"]].concat();
    assert_eq!(tuning(&mut Process::start(&flags)), (7, 8000));
}

#[test]
fn a_key_with_no_effect_is_named_in_a_warning() {
    let file = ConfigFile::new("auth_backends.1 = internal\ncluster_formation.token = hush\n");
    let mut broker = Process::start(&file.flags());
    broker.address();
    assert_says(&broker.log(), "line 2: cluster_formation.token has no effect");
    assert_says(&broker.log(), "nothing is kept");
    assert!(!broker.log().contains("auth_backends") && !broker.log().contains("hush"));
}

#[test]
fn a_guard_that_cannot_be_honoured_stops_the_start_and_shows_no_secret() {
    for (line, complaint) in [
        ("auth_backends.1 = ldap", "cannot honour auth_backends.1"),
        ("auth_backends.1 = internal\nauth_backends.2.authz = http", "auth_backends.2.authz"),
        ("ssl_options.crl_check = true", "revocation lists are not checked"),
        ("definitions.import_backend = https", "only from local files"),
        ("default_password = hush", "cannot honour default_password"),
        ("ssl_options.versions.1 = tlsv2", "not tlsv1.3 or tlsv1.2"),
        ("auth_mechanisms.1 = GSSAPI", "not PLAIN or"),
        ("default_pass hush", "line 1: expected `key = value`"),
        ("default_pass = 'hush", "does not end at its quote"),
        ("default_pass = #hush", "has no value"),
        ("default_pass = encrypted:hush", "cannot decrypt"),
        ("default_pass = $(hush)", "is not set"),
    ] {
        let said = refusal(&ConfigFile::new(line).flags());
        assert_says(&said, complaint);
        assert!(!said.contains("hush"), "{said}");
    }
}

#[test]
fn the_environment_seeds_the_first_user_and_overrides_the_file() {
    let file = ConfigFile::new("default_user = ann\ndefault_pass = 'a#b'\ndefault_vhost = $(SITE)");
    let mut broker =
        Process::start_after("export RABBITMQ_DEFAULT_USER=bob SITE=shop", &file.flags());
    let address = broker.address();
    assert!(logs_in(address, "amqp://bob:a%23b@/shop"));
    assert!(!logs_in(address, "amqp://ann:a%23b@/shop"));
    assert!(!logs_in(address, "amqp://guest:guest@/shop"));
    assert!(!broker.log().contains("a#b"));
}

#[test]
fn a_named_default_user_never_gets_the_default_password() {
    let secret = ConfigFile::new("s3cret\r\n");
    let from_file = format!("RABBITMQ_DEFAULT_PASS_FILE={}", secret.flags()[2]);
    for (variable, has_password) in [(&*from_file, true), ("RABBITMQ_DEFAULT_PASS=", false)] {
        let set_up = format!("export RABBITMQ_DEFAULT_USER=ann {variable}");
        let mut broker = Process::start_after(&set_up, &["--in-memory"]);
        assert!(!logs_in(broker.address(), "amqp://ann:guest@"));
        assert!(!logs_in(broker.address(), "amqp://ann:@"));
        assert_eq!(logs_in(broker.address(), "amqp://ann:s3cret@"), has_password);
        assert_eq!(broker.log().contains("will have no password"), !has_password);
    }
}

#[test]
fn another_administrator_with_the_default_password_is_named_in_a_warning() {
    let set_up = "export RABBITMQ_DEFAULT_USER=ann RABBITMQ_DEFAULT_PASS=guest";
    let mut broker = Process::start_after(set_up, &["--in-memory"]);
    broker.address();
    assert_says(&broker.log(), "\"ann\" has the password 'guest'");
}

#[test]
fn rabbitmq_s_variables_are_honoured_warned_of_or_refused() {
    let scratch = tempfile::tempdir().unwrap();
    let directory = scratch.path().to_str().unwrap();
    std::fs::create_dir(scratch.path().join("conf.d")).unwrap();
    for (name, text) in [
        ("rabbitmq.conf", "heartbeat = 1\nframe_max = 0"),
        ("conf.d/20-site.conf", "heartbeat = 3"),
        ("conf.d/10-base.conf", "heartbeat = 2"),
        ("conf.d/notes.txt", "no settings"),
    ] {
        std::fs::write(scratch.path().join(name), text).unwrap();
    }
    let set_up = format!(
        "export RABBITMQ_CONFIG_FILE={directory}/rabbitmq RABBITMQ_CONFIG_FILES={directory}/conf.d \
         RABBITMQ_NODENAME=rabbit RABBITMQ_URL=amqp://"
    );
    let mut broker = Process::start_after(&set_up, &["--in-memory"]);
    assert_eq!(tuning(&mut broker), (3, 1 << 20));
    assert_says(&broker.log(), "RABBITMQ_NODENAME has no effect");
    assert!(!broker.log().contains("RABBITMQ_URL"));

    for (name, value, complaint) in [
        ("RABBITMQ_NODE_PORT", "none", "nothing would listen"),
        ("RABBITMQ_DEFAULT_PASS_FILE", "/dev/null", "/dev/null is empty"),
        ("RABBITMQ_SSL_CERTFILE", "server.pem", "use the ssl_options keys"),
        ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "-rabbit auth_backends [x]", "guards access"),
    ] {
        let output = leveret(&["--in-memory", "--check-config"]).env(name, value).output().unwrap();
        assert_says(&String::from_utf8_lossy(&output.stderr), complaint);
        assert!(!output.status.success());
    }
}

#[cfg(feature = "admin")]
#[test]
fn two_listeners_on_one_port_are_refused_by_a_start_and_by_a_check() {
    let flags = ["--check-config", "--in-memory", "--http-port", "5999", "--port"];
    for flags in [&flags[..], &flags[1..]] {
        let complaint = refusal(&[flags, &["5999"]].concat());
        assert_says(&complaint, "two listeners are set to 127.0.0.1:5999");
    }
    for overlapping in
        [&["0.0.0.0:5999"][..], &["[::]:5999"], &["5998", "--port", "127.0.0.1:5998"]]
    {
        assert_says(&refusal(&[&flags, overlapping].concat()), "give each its own port");
    }
    for apart in [&["127.0.0.2:5999"][..], &["[::]:5998", "--port", "0.0.0.0:5998"]] {
        assert_says(&printed(&[&flags, apart].concat()), "is valid");
    }
}

#[test]
fn where_leveret_can_only_be_stricter_it_warns_and_starts() {
    let file = ConfigFile::new(
        "auth_backends.1 = ldap\nauth_backends.2 = internal\nauth_ldap.port = 389\n\
         frame_max = 16777216\nmax_message_size = 268435456\ndefault_users.ann.password = hush",
    );
    let mut broker = Process::start(&file.flags());
    assert_eq!(tuning(&mut broker).1, 1 << 20);
    for warning in ["auth_backends.1 has no", "frame_max is more than", "default_users.ann"] {
        assert_says(&broker.log(), warning);
    }
    assert!(!broker.log().contains("max_message_size"));
}

#[cfg(feature = "admin")]
#[test]
fn definitions_with_users_replace_the_default_user_unless_one_is_configured() {
    let scratch = tempfile::tempdir().unwrap();
    let flags = ["--in-memory", "--definitions", scratch.path().to_str().unwrap()];
    let write = |name, text| std::fs::write(scratch.path().join(name), text).unwrap();
    write("3-queues.json", r#"{"users": [], "queues": [{"name": "jobs", "vhost": "/"}]}"#);
    assert!(logs_in(Process::start(&flags).address(), "amqp://guest:guest@"));

    // The second file depends on the first. The hash is a salted MD5 of "secret".
    write(
        "1-users.json",
        r#"{"users": [{"name": "ann", "tags": "", "password_hash":
        "c2FsdNQqD3Qv/Bvk4cwIRcJCnJc=", "hashing_algorithm": "rabbit_password_hashing_md5"}]}"#,
    );
    write(
        "2-rights.json",
        r#"{"permissions":
        [{"user": "ann", "vhost": "/", "configure": "", "write": "", "read": ""}]}"#,
    );
    let mut broker = Process::start(&flags);
    assert!(logs_in(broker.address(), "amqp://ann:secret@"));
    assert!(!logs_in(broker.address(), "amqp://guest:guest@"));
    let mut broker = Process::start_after("export RABBITMQ_DEFAULT_PASS=other", &flags);
    assert!(logs_in(broker.address(), "amqp://guest:other@"));
}

#[cfg(feature = "admin")]
#[test]
fn checking_the_configuration_opens_no_port_makes_no_directory_and_runs_no_shovel() {
    let (scratch, busy) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (data, address) = (scratch.path().join("data"), busy.local_addr().unwrap().to_string());
    let shovel = ConfigFile::new(&format!(
        r#"{{"parameters": [{{"component": "shovel", "vhost": "/", "name": "in", "value":
        {{"src-uri": "amqp://{address}", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}}}}]}}"#
    ));
    let flags = ["--check-config", "--port", &address, "--data-dir", data.to_str().unwrap()];
    let with = |more: &[_]| [&flags[..], more].concat();
    assert_says(&printed(&with(&["--definitions", shovel.flags()[2]])), "is valid");
    busy.set_nonblocking(true).unwrap();
    assert!(busy.accept().is_err() && !data.exists());

    let orphan = ConfigFile::new(r#"{"queues": [{"name": "jobs", "vhost": "shop"}]}"#);
    assert_says(&refusal(&with(&["--definitions", orphan.flags()[2]])), "no vhost 'shop'");
    assert_says(&refusal(&with(&["--tls-port", "0"])), "TLS");
}

#[cfg(feature = "admin")]
#[test]
fn the_older_management_listener_keys_say_where_http_is_served() {
    let file =
        ConfigFile::new("management.listener.ip = 127.0.0.2\nmanagement.listener.ssl = false");
    let mut broker = Process::start(&file.flags());
    broker.address();
    assert_says(&broker.log(), "http://127.0.0.2:");
}

#[test]
fn refusals_of_guessed_passwords_are_delayed_and_the_right_one_still_works() {
    let mut broker = Process::start(&["--in-memory"]);
    let (address, start) = (broker.address(), std::time::Instant::now());
    for guess in 0..10 {
        assert!(!logs_in(address, &format!("amqp://guest:{guess}@")));
    }
    // The first eight are free. A slow machine only makes this take longer.
    assert!(start.elapsed().as_millis() >= 500);
    assert!(logs_in(address, "amqp://guest:guest@"));
}

#[test]
fn the_name_and_the_mechanisms_that_clients_see_follow_the_settings() {
    let greeting = |flags: &[&str]| {
        let mut broker = Process::start(flags);
        Connection::dial(broker.address()).expect(|event| match event {
            Event::Method(_, Method::ConnectionStart(start)) => {
                let property = |name| start.server_properties.text(name).unwrap();
                let mechanisms = String::from_utf8_lossy(start.mechanisms.0);
                Some(format!("{} {}: {mechanisms}", property("product"), property("version")))
            }
            _ => None,
        })
    };
    let own = format!("Leveret {}: PLAIN AMQPLAIN ANONYMOUS", env!("CARGO_PKG_VERSION"));
    assert_eq!(greeting(&["--in-memory"]), own);
    let file = ConfigFile::new("anonymous_login_user = none");
    let flags = [&file.flags()[..], &["--announce", "rabbitmq"]].concat();
    assert_eq!(greeting(&flags), "RabbitMQ 4.2.5: PLAIN AMQPLAIN");
}

#[test]
fn the_service_manager_hears_of_start_and_stop() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    let hear = || {
        let mut state = [0; 64];
        manager.recv(&mut state).map(|size| state[..size].to_vec()).unwrap()
    };
    let set_up = format!("export NOTIFY_SOCKET={}", path.display());
    let mut broker = Process::start_after(&set_up, &["--in-memory"]);
    assert_eq!(hear(), b"READY=1");
    broker.signal(Signal::HUP);
    broker.connect();
    broker.signal(Signal::TERM);
    assert_eq!(hear(), b"STOPPING=1");
    assert!(broker.wait().success());
}

#[test]
fn a_low_soft_limit_on_descriptors_is_raised() {
    let mut broker = Process::start_after("ulimit -S -n 40", &["--in-memory"]);
    let mut clients: Vec<_> = (0..60).map(|_| broker.connect()).collect();
    assert_eq!(clients[59].declare("jobs"), 0);
}

#[cfg(feature = "admin")]
#[test]
fn definitions_are_imported_before_the_broker_is_ready() {
    let user = r#"{"users": [{"name": "ann", "password": "secret", "tags": []}], "permissions":
        [{"user": "ann", "vhost": "/", "configure": "", "write": "", "read": ""}]}"#;
    let [good, bad] = [user, "{"].map(ConfigFile::new);
    let mut broker = Process::start(&["--in-memory", "--definitions", good.flags()[2]]);
    assert!(logs_in(broker.address(), "amqp://ann:secret@"));
    let path = bad.flags()[2];
    assert_says(&refusal(&["--in-memory", "--port", "0", "--definitions", path]), path);
}

#[cfg(feature = "admin")]
#[test]
fn an_in_memory_broker_yields_the_control_socket_to_the_directory_s_owner() {
    let scratch = tempfile::tempdir().unwrap();
    let directory = scratch.path().to_str().unwrap();
    let mut guest = Process::start(&["--in-memory", "--ctl-dir", directory]);
    guest.address();
    let mut owner = Process::start(&["--data-dir", directory]);
    owner.address();
    guest.signal(Signal::TERM);
    assert!(guest.wait().success());
    std::os::unix::net::UnixStream::connect(scratch.path().join("ctl.sock")).unwrap();
}
