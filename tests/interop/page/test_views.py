"""The page's views and lists, while pika publishes and consumes."""

import json
from contextlib import closing

import pika
import pytest

from lib import packets
from support import ready_count, wait_until

MARKUP = "<img src=x onerror=alert(1)>"


def publish(channel, queue, count):
    for number in range(count):
        channel.basic_publish("", queue, f"task {number}")


def open_queue(page, queue):
    page.follow("Queues")
    page.do("fill", "Search queues", queue)
    page.shows("td:first-child", queue)
    page.follow(queue)


def test_the_page_comes_with_a_strict_security_policy(browser, broker):
    headers = browser.do("open", broker.page_url)
    assert "default-src 'none'" in headers["content-security-policy"]
    assert "unsafe" not in headers["content-security-policy"]
    assert headers["x-content-type-options"] == "nosniff"


def test_a_wrong_password_is_explained_and_the_right_one_gets_in(visitor):
    visitor.sign_in(password="wrong")
    visitor.shows("role=alert", "Wrong user name or password.")
    visitor.sign_in()
    visitor.shows("h1", "Overview")
    visitor.press("Sign out", "aside")
    visitor.shows("form button", "Sign in")


def test_ready_unacked_and_total_follow_a_consumer(page, channel, queue, worker):
    publish(channel, queue, 5)
    page.follow("Queues")
    page.do("fill", "Search queues", queue)
    counts = "td:is([data-label=Ready], [data-label=Unacked], [data-label=Total])"
    page.shows(counts, "5", "0", "5")
    worker.basic_consume(queue, lambda *_: None)
    page.shows(counts, "3", "2", "5")
    worker.basic_ack(1)
    page.shows(counts, "2", "2", "4")
    page.follow(queue)
    page.shows_depth(2, 2, 4)
    worker.connection.close()
    page.shows_depth(4, 0, 4)


def test_a_stream_shows_how_far_behind_its_consumer_is(page, channel, name, worker):
    channel.queue_declare(name, durable=True, arguments={"x-queue-type": "stream"})
    publish(channel, name, 5)
    arguments = {"x-stream-offset": "first", "x-stream-automatic-offset-tracking": True}
    worker.basic_consume(name, lambda *_: None, consumer_tag="audit", arguments=arguments)
    open_queue(page, name)
    page.shows("td[data-label=Lag]", "3", "5")  # Of the consumer, and of its kept position.
    worker.basic_ack(1)
    page.shows("td[data-label=Lag]", "2", "4")


def test_a_queue_is_declared_published_to_peeked_at_purged_and_deleted(page, channel, name):
    page.follow("Queues")
    page.complete("New queue", "Declare", {"Name": name, "Arguments": "x-max-length = 10"})
    channel.queue_declare(name, durable=True, arguments={"x-max-length": 10})
    open_queue(page, name)
    page.complete("Publish", "Publish", {"Body": "grüße"})
    page.shows_depth(1, 0, 1)

    page.press("Peek")
    page.submit("Peek")
    page.shows(".message pre", "grüße")
    page.do("press", "Escape")
    page.complete("Purge", "Cancel")
    assert ready_count(channel, name) == 1
    page.complete("Purge", "Purge")
    page.shows_depth(0, 0, 0)

    page.complete("Delete", "Delete")
    page.shows("h1", "Queues")
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="NOT_FOUND"):
        ready_count(channel, name)


def test_a_refusal_is_shown_in_the_form_that_caused_it(page, name):
    page.follow("Queues")
    page.press("New queue")
    page.submit("Declare", {"Name": name, "Arguments": "x-max-length = many"})
    page.says("dialog >> role=alert", "The broker cannot use the argument 'x-max-length'")


def test_on_a_phone_a_refusal_is_brought_into_sight(page, name):
    page.do("resize", 375, 500)
    page.follow("Queues")
    page.press("New queue")
    page.do("fill", "Arguments", "x-max-length = many")
    page.do("fill", "Name", name)
    page.do("press", "Enter")
    assert page.do("sees", "dialog >> role=alert")


def test_going_back_closes_a_dialog(page):
    page.follow("Queues")
    page.press("New queue")
    page.do("back")
    page.shows("h1", "Overview")
    page.shows("dialog")


def test_the_focus_does_not_pass_to_another_object_when_rows_shift(page, channel, queue):
    page.follow("Queues")
    page.do("fill", "Search queues", queue)
    page.shows("td:first-child", queue)
    page.do("focus", "td a")
    channel.queue_declare(f"a{queue}", durable=True)
    page.shows("td:first-child", f"a{queue}", queue)
    assert f"a{queue}" not in page.do("texts", ":focus")


def test_a_binding_made_on_the_page_routes_and_messages_can_be_moved(page, channel, queue):
    other = channel.queue_declare("", durable=True).method.queue
    open_queue(page, queue)
    page.complete("Bind", "Bind", {"From exchange": "amq.topic", "Binding key": f"{queue}.*"})
    channel.basic_publish("amq.topic", f"{queue}.paid", "order", mandatory=True)
    page.shows_depth(1, 0, 1)
    page.complete("Move", "Move", {"To queue": other})
    page.shows_depth(0, 0, 0)
    assert ready_count(channel, other) == 1
    page.complete("Unbind", "Delete")
    with pytest.raises(pika.exceptions.UnroutableError):
        channel.basic_publish("amq.topic", f"{queue}.paid", "order", mandatory=True)


def test_names_and_bodies_that_look_like_markup_are_shown_as_text(page, channel):
    channel.queue_declare(MARKUP, durable=True)
    channel.basic_publish("", MARKUP, MARKUP)
    open_queue(page, MARKUP)
    page.press("Peek")
    page.submit("Peek")
    page.shows(".message pre", MARKUP)
    page.shows("main img, dialog img")
    page.do("press", "Escape")
    page.do("click", "text=See it flow")
    page.shows(".box.queue title", f"queue {MARKUP}")


def test_a_long_list_is_paged_and_sorted_by_the_broker(page, channel, name):
    for number in range(60):
        channel.queue_declare(f"{name}-{number:02}", durable=True)
    publish(channel, f"{name}-33", 1)
    page.follow("Queues")
    page.do("fill", "Search queues", name)
    page.shows("td:first-child", *(f"{name}-{number:02}" for number in range(50)))
    page.press("Next")
    page.shows("td:first-child", *(f"{name}-{number}" for number in range(50, 60)))
    page.press("Ready")
    page.shows("tr:first-child td:first-child", f"{name}-33")


def test_definitions_are_imported_and_exported(page, broker, channel, name, tmp_path):
    saved = tmp_path / "definitions.json"
    saved.write_text(json.dumps({"queues": [{"vhost": "/", "name": name}]}), "utf-8-sig")
    page.press("Import definitions")
    page.do("upload", str(saved))
    page.submit("Import")
    page.shows("dialog")
    assert ready_count(channel, name) == 0
    page.press("Export definitions")
    page.submit("Export")
    exported = broker.request("GET", "/api/definitions")
    assert name.encode() in exported
    wait_until(lambda: page.has_downloaded(exported))


def test_a_user_made_on_the_page_sees_only_what_their_tag_allows(page, name):
    page.follow("Users")
    page.complete("New user", "Save", {"Name": name, "Password": "pässword", "Tags": "management"})
    page.follow("Permissions")
    page.complete("Grant", "Grant", {"User": name})
    page.press("Sign out", "aside")
    page.sign_in(name, "pässword")
    clients = ["Connections", "Channels", "Consumers", "Sessions"]
    page.shows("nav a", "Overview", "Flow", "Scenes", "Queues", "Exchanges", *clients, "Vhosts")


def test_a_vhost_gets_an_exchange_and_a_policy_and_is_deleted_with_them(page, name):
    page.follow("Vhosts")
    page.complete("New vhost", "Add", {"Name": name})
    page.pick_vhost(name)
    page.follow("Policies")
    page.complete("New policy", "Save", {"Name": "spare", "Pattern": "^fed$", "Definition": "alternate-exchange = x"})
    page.follow("Exchanges")
    page.complete("New exchange", "Declare", {"Name": "fed"})
    page.follow("fed")
    page.shows(".facts .badge", "durable", "policy spare")
    page.follow("Vhosts")
    page.press("Delete", f"tr:has-text('{name}')")
    page.submit("Delete")
    page.shows("dialog")
    page.shows("h1", "Vhosts")
    wait_until(lambda: name in page.do("texts", "td:first-child"), False)


def test_a_shovel_made_on_the_page_reports_what_it_has_forwarded(page, channel, queue):
    publish(channel, queue, 3)
    page.follow("Shovels")
    ends = {"From queue": queue, "To broker": "amqp://", "To queue": f"{queue}-far"}
    page.complete("New shovel", "Start", {"Name": queue} | ends)
    page.shows("td .state, td.number", "running", "3")
    page.complete("Delete", "Delete")
    page.shows(".empty h2", "No shovels")


def test_the_page_says_when_the_broker_is_away_and_carries_on_when_it_is_back(page, broker):
    broker.stop()
    try:
        page.shows("#alerts strong", "The broker is not answering.")
    finally:
        broker.start()
    page.shows("#alerts strong")


def test_every_section_opens_and_only_the_flow_view_turns_tracing_on(page, queue, worker):
    worker.basic_consume(queue, lambda *_: None)
    for section in page.do("texts", "nav a"):
        if section != "Flow":
            page.follow(section)
    assert [url for url in page.do("requests") if "/api/events" in url] == []


def test_a_hung_broker_shows_within_five_seconds(visitor, broker):
    visitor.do("controlClock")
    visitor.sign_in()
    visitor.shows("h1", "Overview")
    visitor.do("stopClock")
    visitor.refresh()
    with broker.hung():
        visitor.do("runClock", 5000)
        visitor.shows("#alerts strong", "The broker is not answering.")


def test_the_picked_vhost_is_in_the_address(page, broker, vhost):
    broker.put(f"queues/{vhost}/jobs", durable=True)
    page.pick_vhost(vhost)
    page.follow("Queues")
    assert page.do("address").endswith(f"#/queues?vhost={vhost}")
    page.go("queues?vhost=missing")
    page.shows("main h2", "No vhost missing")
    page.go(f"queues?vhost={vhost}")
    page.shows("td:first-child", "jobs")


def test_connections_show_unacked_and_are_found_by_client_name_and_user(page, broker, channel, queue, name):
    broker.add_user(f"user-{name}")
    publish(channel, queue, 3)
    login = pika.PlainCredentials(f"user-{name}", "secret")
    properties = {"connection_name": f"client-{name}"}
    parameters = pika.ConnectionParameters("127.0.0.1", broker.port, credentials=login, client_properties=properties)
    with pika.BlockingConnection(parameters) as connection:
        connection.channel().basic_consume(queue, lambda *_: None)
        for searched in (f"client-{name}", f"user-{name}"):
            page.go(f"connections?name={searched}")
            page.shows("td[data-label=Unacked]", "3")
            page.follow("Overview")
        page.follow("Consumers")
        page.do("fill", "Search consumers", queue)
        page.shows("td:first-child", queue)
    page.follow("Permissions")
    page.do("fill", "Search permissions", f"user-{name}")
    page.shows("td:first-child", f"user-{name}")


def test_an_exchange_shows_what_is_bound_into_it_and_searches_many_bindings(page, channel, queue):
    channel.exchange_declare(queue)
    channel.exchange_bind(queue, "amq.fanout")
    for number in range(12):
        channel.queue_bind(queue, queue, f"key-{number}")
    page.go(f"exchanges/%2F/{queue}")
    page.shows("[aria-label='Bound into it'] td:first-child", "amq.fanout")
    page.do("fill", "Search bindings", "key-7")
    page.shows("td code", "key-7")


def test_operator_policies_are_listed(page, broker, vhost):
    broker.put(
        f"operator-policies/{vhost}/ceiling", pattern=".", definition={"max-length": 9}, **{"apply-to": "queues"}
    )
    page.go(f"policies?vhost={vhost}")
    page.shows("[aria-label='Operator policies'] td .badge", "max-length = 9")


def test_peek_gives_a_whole_body_and_tells_kinds_of_value_apart(page, channel, queue):
    long_text, binary = "é" * 20_000, bytes(range(256)) * 100
    channel.basic_publish("", queue, b"\x00\x01", pika.BasicProperties(headers={"number": 5, "text": "5"}))
    channel.basic_publish("", queue, long_text)
    channel.basic_publish("", queue, binary)
    page.go(f"queues/%2F/{queue}")
    page.press("Peek")
    page.submit("Peek")
    page.shows(".message:nth-child(1) :is(pre, code.badge)", "number = 5", 'text = "5"', "00 01")
    page.press("Show all", ".message:nth-child(2)")
    page.shows(".message:nth-child(2) pre", long_text)
    page.press("Download", ".message:nth-child(3)")
    wait_until(lambda: page.has_downloaded(binary))
    channel.basic_get(queue, auto_ack=True)
    page.press("Download", ".message:nth-child(3)")
    page.says(".message >> role=alert", "no longer at its place")


def test_on_a_phone_nothing_that_tells_rows_apart_is_hidden(page, broker, vhost):
    for path in (f"%2F/{vhost}", f"{vhost}/{vhost}", f"{vhost}/{vhost}%20"):
        broker.put(f"queues/{path}", durable=True)
    page.do("resize", 390, 800)
    page.go(f"queues?name={vhost}")
    page.shows("td:first-child", vhost, vhost, f"{vhost}␣")
    page.shows("td[data-label=Vhost]:visible", "/", vhost, vhost)
    assert page.do("sees", "tr:first-child td[data-label=Out]")


def test_a_reader_is_offered_only_reading_and_is_refused_in_sentences(visitor, broker, queue):
    broker.add_user(queue, tags="management", configure="", write="")
    broker.add_user(f"{queue}-app")
    visitor.sign_in(f"{queue}-app", "secret")
    visitor.says("role=alert", "This user may not use the page.")
    visitor.sign_in(queue, "secret")
    visitor.follow("Queues")
    visitor.shows(".heading button")
    visitor.go(f"queues/%2F/{queue}")
    visitor.shows(".heading button, .card > header button", "Peek", "Drop", "Purge")
    visitor.go("shovels")
    visitor.shows("main p", "This needs a user with the monitoring tag.")


def test_the_damage_alarm_is_shown_until_it_is_cleared(page, broker, channel, queue):
    for body in (b"to be damaged", b"intact"):
        channel.basic_publish("", queue, body, pika.BasicProperties(delivery_mode=2))
    broker.stop()
    for log in broker.data_directory.rglob("log-*"):
        log.write_bytes(log.read_bytes().replace(b"to be damaged", b"to be DAMAGED"))
    broker.start()
    broker.request("POST", f"/api/queues/%2F/{queue}/peek", {"count": 2})
    page.says("main >> role=alert", "Damage was found")
    page.complete("Clear the alarm", "Clear")
    page.shows("main >> role=alert")


def test_mqtt_sessions_and_retained_messages_are_shown_as_text_and_can_be_deleted(page, broker):
    with closing(packets.Device(broker.mqtt_port, MARKUP, clean=False)) as device:
        device.subscribe("commands/#", 1)
        device.send(packets.publish("hall/heat", MARKUP.encode(), 1, 1, retain=True))
        device.receive()
    for section, texts in (("Sessions", [MARKUP, "commands/#"]), ("Retained", ["hall/heat", MARKUP])):
        page.follow(section)
        for text in texts:
            page.says("tbody", text)
        page.complete("Delete", "Delete")
        assert broker.get(f"mqtt/{section.lower()}") == []
