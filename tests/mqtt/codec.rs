//! The wire format and the topic filter trie, with no broker.

use std::collections::BTreeSet;
use std::ops::Bound;

use leveret::protocols::mqtt::codec::*;
use leveret::protocols::mqtt::state::filter_tree::FilterTree;
use leveret::protocols::mqtt::topic;
use leveret::sorted_list::SortedList;

fn decode(bytes: &[u8], version: Version) -> Result<Packet<'_>, Error> {
    Frame::parse(bytes, usize::MAX)?.expect("a whole packet").decode(version)
}

#[test]
fn a_connect_is_read_as_the_specification_lays_it_out() {
    let bytes =
        b"\x10\x22\0\x04MQTT\x05\xEE\0\x0A\x05\x11\0\0\0\x3C\0\x01c\0\0\x01w\0\x01m\0\x01u\0\x02pw";
    let mut bytes = bytes.to_vec();
    bytes[1] = bytes.len() as u8 - 2;
    let Ok(Packet::Connect(connect)) = decode(&bytes, Version::V3_1_1) else { panic!() };
    let will = Publish {
        qos: Qos::AtLeastOnce,
        retain: true,
        topic: "w",
        payload: b"m",
        ..Default::default()
    };
    assert_eq!((connect.version, connect.clean_start, connect.keep_alive), (Version::V5, true, 10));
    assert_eq!(connect.properties.number(Property::SessionExpiry), Some(60));
    assert_eq!((connect.client_id, connect.will), ("c", Some(will)));
    assert_eq!((connect.user, connect.password), (Some("u"), Some(&b"pw"[..])));
    let mut written = Vec::new();
    Packet::Connect(connect).write(Version::V5, &mut written);
    assert_eq!(written, bytes);
}

#[test]
fn a_publish_of_any_size_is_read_back_whole_and_never_in_part() {
    let properties = PropertiesBuf::default().with(Property::UserProperty, Value::Pair("a", "b"));
    for size in [0, 110, 111, 112, 113, 114, 16_367, 16_368, 16_369, 16_370, 2_097_152] {
        let (payload, properties) = (&vec![7; size], properties.view());
        let qos = Qos::ExactlyOnce;
        let publish =
            Publish { qos, packet_id: 9, topic: "a/b", properties, payload, ..Default::default() };
        let mut bytes = Vec::new();
        Packet::Publish(publish).write(Version::V5, &mut bytes);
        assert_eq!(bytes.len(), publish.size(Version::V5));
        assert_eq!(decode(&bytes, Version::V5), Ok(Packet::Publish(publish)));
        for end in (0..6).chain([bytes.len() - 1]) {
            assert!(Frame::parse(&bytes[..end], usize::MAX).unwrap().is_none());
        }
    }
}

#[test]
fn what_the_specification_forbids_is_refused_with_its_reason() {
    let (malformed, protocol) = (Reason::MALFORMED_PACKET, Reason::PROTOCOL_ERROR);
    let cases: &[(&[u8], Reason, &str)] = &[
        (b"\x00\x00", malformed, "reserved"),
        (b"\x30\xFF\xFF\xFF\xFF\x01", malformed, "four bytes"),
        (b"\x36\x06\0\x01a\0\x01\0", malformed, "QoS 3"),
        (b"\x38\x04\0\x01a\0", malformed, "DUP"),
        (b"\x32\x06\0\x01a\0\0\0", protocol, "identifier is 0"),
        (b"\x30\x04\0\x01\0\0", malformed, "null"),
        (b"\x30\x06\0\x03\xED\xA0\x80\0", malformed, "UTF-8"),
        (b"\x30\x03\0\x09a", malformed, "middle of a field"),
        (b"\x30\x08\0\x01a\x04\x01\x01\x01\x01", protocol, "twice"),
        (b"\x30\x06\0\x01a\x02\x01\x02", protocol, "0 or 1"),
        (b"\x30\x06\0\x01a\x02\x24\x01", malformed, "does not belong"),
        (b"\x30\x05\0\x01a\x01\x7F", malformed, "no property"),
        (b"\x60\x02\0\x01", malformed, "flags"),
        (b"\x82\x03\0\x01\0", protocol, "no topic filter"),
        (b"\x82\x07\0\x01\0\0\x01a\x40", malformed, "reserved"),
        (b"\x82\x07\0\x01\0\0\x01a\x30", protocol, "Retain Handling"),
        (b"\x82\x09\0\x01\x02\x0B\0\0\x01a\0", protocol, "must not be 0"),
        (b"\xC0\x01\0", malformed, "after its last field"),
        (b"\x10\x07\0\x04MQTT\x06", Reason::UNSUPPORTED_PROTOCOL_VERSION, "level 6"),
    ];
    for (bytes, reason, cause) in cases {
        let error = decode(bytes, Version::V5).unwrap_err();
        assert!(error.reason() == *reason && error.text().contains(cause), "{bytes:?}: {error}");
    }
    let too_large = Frame::parse(b"\x30\xFF\xFF\xFF\x7F", 1024).unwrap_err();
    assert_eq!(too_large.reason(), Reason::PACKET_TOO_LARGE);
}

#[test]
fn filters_match_as_in_the_specification() {
    for (filter, topic, expected) in [
        ("a/#", "a", true),
        ("a/+", "a", false),
        ("a/+", "a/", true),
        ("+/+", "/a", true),
        ("+", "/a", false),
        ("#", "$SYS/a", false),
        ("+/a", "$SYS/a", false),
        ("$SYS/#", "$SYS/a", true),
        ("a.b", "a/b", false),
        ("a/*", "a/b", false),
    ] {
        assert_eq!(topic::matches(filter, topic), expected, "{filter} on {topic}");
    }
    for filter in ["", "a#", "#/a", "a/#/#", "a+", "+a/b"] {
        assert!(!topic::is_valid_filter(filter), "{filter}");
    }
}

#[test]
fn the_trie_finds_what_matching_each_filter_would() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut name = |levels: &[&str]| {
        let picked: Vec<_> =
            (0..random.usize(1..5)).filter_map(|_| random.choice(levels)).collect();
        picked.into_iter().copied().collect::<Vec<_>>().join("/")
    };
    let (mut tree, mut filters) = (FilterTree::default(), Vec::<String>::new());
    for _ in 0..3000 {
        let filter = name(&["a", "bb", "", "$", "+", "#"]);
        if let Some(index) = filters.iter().position(|own| *own == filter) {
            tree.remove(&filter, &filters.remove(index));
        } else if topic::is_valid_filter(&filter) {
            tree.insert(&filter, filter.clone());
            filters.push(filter);
        }
        let (topic, mut found) = (name(&["a", "bb", "", "$"]), Vec::new());
        tree.find(&topic, &mut |subscribers| found.extend_from_slice(subscribers));
        let mut expected = filters.clone();
        expected.retain(|filter| topic::matches(filter, &topic));
        assert!(expected.iter().all(|filter| topic.starts_with(topic::literal_prefix(filter))));
        found.sort();
        expected.sort();
        assert_eq!(found, expected, "{topic}");
    }
    filters.iter().for_each(|filter| tree.remove(filter, filter));
    assert!(tree.is_empty());
}

#[test]
fn a_sorted_list_agrees_with_a_btree_set() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut list, mut model) = (SortedList::default(), BTreeSet::new());
    for step in 0..12_000 {
        let item @ (key, ()) = (random.u16(..1000), ());
        // It grows until chunks split, and then shrinks until they go.
        if step < 3000 && random.u8(..4) > 0 {
            if model.insert(item) {
                list.insert(item);
            }
        } else {
            assert_eq!(list.remove(&key), model.take(&item));
        }
        assert_eq!((list.get(&key), list.count()), (model.get(&item), model.len()));
        let after = model.range((Bound::Excluded(item), Bound::Unbounded)).next();
        assert_eq!(list.first_from(Bound::Excluded(&key)), after);
        assert!(step % 100 != 0 || list.iter().eq(&model));
    }
}
