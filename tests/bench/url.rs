use leveret::protocols::amqp::client::Url;

#[test]
fn every_part_of_a_url_is_decoded() {
    let url: Url =
        " amqps://a%40b:p%2F:w@[::1]:99/v%2fh?heartbeat=5&cacertfile=%2Fca\r\n".parse().unwrap();
    assert_eq!((url.tls, &*url.user, &*url.password), (true, "a@b", "p/:w"));
    assert_eq!((url.address(), &*url.vhost), (("::1", 99), "v/h"));
    assert_eq!((url.heartbeat, url.parameter("cacertfile")), (Some(5), Some("/ca")));
    assert_eq!(url.to_string(), "amqps://a%40b@[::1]:99/v%2Fh");
}

#[test]
fn missing_parts_have_the_usual_defaults() {
    let url: Url = "amqp://".parse().unwrap();
    assert_eq!((&*url.user, &*url.password, &*url.vhost), ("guest", "guest", "/"));
    assert_eq!(url.address(), ("localhost", 5672));
    assert_eq!("amqps://localhost/".parse::<Url>().unwrap().port, 5671);
}

#[test]
fn a_bad_url_is_refused_without_showing_its_password() {
    for (text, cause) in [
        ("http://u:secret@localhost", "amqp://"),
        ("amqp://u:secret@localhost:70000", "port"),
        ("amqp://u:1/secret@localhost", "%2F"),
        ("amqp://u:1?secret@localhost", "%3F"),
        ("amqp://u:secret%@localhost", "hexadecimal"),
        ("amqp://u:secret@[::1", "IPv6"),
        ("amqp://u:secret@localhost?heartbeat=soon", "heartbeat"),
    ] {
        let error = text.parse::<Url>().unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("secret"), "{text}: {error}");
    }
}
