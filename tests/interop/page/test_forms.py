"""A form does only what was asked, and says what really happened."""

import json

import pika
import pytest

from support import ready_count, wait_until

LARGE = 1234567890123456789


def import_file(page, directory, content):
    (directory / "file.json").write_text(json.dumps(content))
    page.press("Import definitions")
    page.do("upload", str(directory / "file.json"))
    page.submit("Import")
    return page.outcome()


def test_a_policy_of_a_vhost_made_meanwhile_is_changed_in_that_vhost(page, broker, name):
    page.follow("Policies")
    broker.put(f"vhosts/{name}")
    broker.put(f"policies/{name}/{name}", pattern="^orders$", definition={"max-length": 500})
    page.press("Change", f"tr:has-text('{name}')")
    page.submit("Save", {"Definition": "max-length = 20"})
    page.outcome()
    assert broker.get(f"policies/%2F/{name}") is None
    assert broker.get(f"policies/{name}/{name}")["definition"] == {"max-length": 20}


def test_a_permission_in_a_vhost_made_meanwhile_is_changed_in_that_vhost(page, broker, name):
    page.follow("Permissions")
    broker.put(f"vhosts/{name}")
    broker.put(f"users/user-{name}", password="secret", tags="")
    broker.put(f"permissions/{name}/user-{name}", configure="", write="", read="")
    page.do("click", f"tr:has-text('user-{name}') >> text=Change")
    page.do("fill", "Read", ".*")
    page.do("press", "Enter")
    page.outcome()
    assert broker.get(f"permissions/%2F/user-{name}") is None
    assert broker.get(f"permissions/{name}/user-{name}")["read"] == ".*"


@pytest.mark.parametrize(
    ("section", "opener", "verb", "path", "existing", "typed"),
    [
        ("Users", "New user", "Save", "users/{}", {"password": "a", "tags": "monitoring"}, {"Password": "b"}),
        ("Vhosts", "New vhost", "Add", "vhosts/{}", {"description": "first"}, {"Description": "second"}),
        (
            "Policies",
            "New policy",
            "Save",
            "policies/%2F/{}",
            {"pattern": "^first$", "definition": {"max-length": 1}},
            {"Pattern": "^second$", "Definition": "max-length = 2"},
        ),
        (
            "Shovels",
            "New shovel",
            "Start",
            "parameters/shovel/%2F/{}",
            {"value": {"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}},
            {"From queue": "c", "To broker": "amqp://", "To queue": "d"},
        ),
    ],
    ids=["user", "vhost", "policy", "shovel"],
)
def test_a_new_object_does_not_replace_one_that_exists(
    page, broker, name, section, opener, verb, path, existing, typed
):
    broker.put(path.format(name), **existing)
    before = broker.get(path.format(name))
    page.follow(section)
    page.press(opener)
    page.submit(verb, {"Name": name} | typed)
    outcome = page.outcome()
    assert broker.get(path.format(name)) == before
    assert "already exists" in outcome


def test_a_grant_does_not_replace_permissions(page, broker, name):
    broker.add_user(name, write="")
    page.follow("Permissions")
    page.press("Grant")
    page.submit("Grant", {"User": name})
    outcome = page.outcome()
    assert broker.get(f"permissions/%2F/{name}")["write"] == ""
    assert "already exists" in outcome


def test_a_change_can_neither_rename_nor_undo_another_change(page, broker, name):
    broker.put(f"policies/%2F/{name}", pattern="^first$", definition={"max-length": 1})
    page.follow("Policies")
    page.press("Change", f"tr:has-text('{name}')")
    assert page.do("texts", "dialog label") == ["Pattern", "Applies to", "Priority", "Definition"]
    broker.put(f"policies/%2F/{name}", pattern="^second$", definition={"max-length": 1})
    page.submit("Save", {"Priority": "3"})
    assert "has been changed since" in page.outcome()
    assert broker.get(f"policies/%2F/{name}")["pattern"] == "^second$"


def test_saving_tags_keeps_a_password_that_was_replaced_meanwhile(page, broker, name):
    broker.add_user(name)
    page.follow("Users")
    page.press("Change", f"tr:has-text('{name}')")
    broker.put(f"users/{name}", password="replaced")
    replaced = broker.get(f"users/{name}")
    page.submit("Save", {"Tags": "monitoring"})
    page.outcome()
    assert broker.get(f"users/{name}") == replaced | {"tags": ["monitoring"]}


def test_saving_tags_does_not_bring_back_a_deleted_user(page, broker, name):
    broker.add_user(name)
    page.follow("Users")
    page.press("Change", f"tr:has-text('{name}')")
    broker.request("DELETE", f"/api/users/{name}")
    page.submit("Save", {"Tags": "monitoring"})
    outcome = page.outcome()
    assert broker.get(f"users/{name}") is None
    assert "has been deleted" in outcome


@pytest.mark.parametrize(("opener", "verb", "typed"), [("Delete", "Delete", {}), ("Change", "Save", {"Tags": ""})])
def test_the_last_administrator_is_warned_before_removing_themselves(page, broker, opener, verb, typed):
    page.follow("Users")
    page.press(opener, "tr:has-text('guest')")
    page.submit(verb, typed)
    try:
        assert "You are the last administrator" in page.outcome()
        assert broker.get("users/guest")["tags"] == ["administrator"]
    finally:
        broker.ctl("add_user", "guest", "guest")
        broker.ctl("set_user_tags", "guest", "administrator")
        broker.ctl("set_permissions", "guest", ".*", ".*", ".*")


def test_a_misspelt_tag_is_saved_only_after_a_warning(page, broker, name):
    page.follow("Users")
    page.press("New user")
    page.submit("Save", {"Name": name, "Password": "secret", "Tags": "adminstrator"})
    assert "gives no rights" in page.outcome()
    assert broker.get(f"users/{name}") is None
    page.submit("Save")
    page.shows("dialog")
    assert broker.get(f"users/{name}")["tags"] == ["adminstrator"]


def test_a_new_shovel_drains_the_queue_of_its_own_vhost(page, broker, vhost, channel, queue):
    channel.basic_publish("", queue, "stays")
    with pika.BlockingConnection(pika.URLParameters(broker.url_of(vhost))) as connection:
        own = connection.channel()
        own.queue_declare(queue, durable=True)
        own.basic_publish("", queue, "goes")
    page.pick_vhost(vhost)
    page.follow("Shovels")
    ends = {"From queue": queue, "To broker": f"amqp:///{vhost}", "To queue": "far"}
    page.complete("New shovel", "Start", {"Name": "out"} | ends)
    wait_until(lambda: (broker.get(f"queues/{vhost}/far") or {}).get("messages"), 1)
    assert ready_count(channel, queue) == 1


def test_a_whole_brokers_file_is_not_merged_into_the_picked_vhost(page, broker, vhost, tmp_path):
    page.pick_vhost(vhost)
    outcome = import_file(page, tmp_path, {"vhosts": [{"name": "/"}], "queues": [{"vhost": "/", "name": "jobs"}]})
    assert broker.get(f"queues/{vhost}") == []
    assert "defines a whole broker" in outcome


def test_an_import_shows_warnings_and_refuses_a_file_without_definitions(page, name, tmp_path):
    assert "holds no definitions" in import_file(page, tmp_path, {"name": "a package", "version": "1.0"})
    page.do("press", "Escape")
    policy = {"vhost": "/", "name": name, "pattern": "^none$", "definition": {"ha-mode": "all", "max-length": 1}}
    assert "ha-mode" in import_file(page, tmp_path, {"policies": [policy]})


def test_deleting_a_delayed_exchange_says_that_its_messages_go(page, channel, name):
    channel.exchange_declare(name, "x-delayed-message", arguments={"x-delayed-type": "direct"})
    channel.basic_publish(name, "", "later", pika.BasicProperties(headers={"x-delay": 3_600_000}))
    page.go(f"exchanges/%2F/{name}")
    page.press("Delete")
    page.says("dialog > p", "Its 1 delayed message will be gone for good.")


def test_a_large_integer_is_published_exactly(page, channel, queue):
    page.go(f"queues/%2F/{queue}")
    page.complete("Publish", "Publish", {"Headers": f"id = {LARGE}"})
    assert channel.basic_get(queue, auto_ack=True)[1].headers == {"id": LARGE}
    page.press("Publish")
    page.submit("Publish", {"Headers": f"id = {LARGE}0000"})
    assert "too large" in page.outcome()


def test_a_large_integer_is_shown_exactly(page, channel, queue):
    channel.basic_publish("", queue, "", pika.BasicProperties(headers={"id": LARGE}))
    page.go(f"queues/%2F/{queue}")
    page.press("Peek")
    page.submit("Peek")
    page.shows(".message code.badge", f"id = {LARGE}")


def test_a_misspelt_property_is_refused(page, channel, queue):
    page.go(f"queues/%2F/{queue}")
    page.press("Publish")
    page.submit("Publish", {"Properties": "content-type = text/plain"})
    outcome = page.outcome()
    assert ready_count(channel, queue) == 0
    assert "“content-type” is not a property" in outcome


def test_a_purge_names_the_vhost_and_the_present_count(page, channel, queue):
    page.go(f"queues/%2F/{queue}")
    page.press("Purge")
    page.shows("dialog h2", f"Purge queue {queue} in vhost /?")
    channel.basic_publish("", queue, "came later")
    page.says("dialog > p", "Its 1 ready message will be gone")
    page.submit("Purge")
    page.says("#toasts", "1 message dropped")


def test_a_form_shows_that_it_is_busy_and_cancel_stops_its_request(page, broker, channel, queue):
    channel.basic_publish("", queue, "stays")
    page.go(f"queues/%2F/{queue}")
    page.press("Purge")
    page.says("dialog > p", "1")
    with broker.hung():
        page.submit("Purge")
        page.shows("form[aria-busy=true] >> role=status", "Waiting for the broker…")
        page.submit("Cancel")
        page.says("#toasts", "Nothing was changed.")
    page.follow("Overview")
    assert ready_count(channel, queue) == 1


def test_a_move_that_stops_early_says_so(page, channel, queue):
    channel.queue_declare(f"{queue}-small", durable=True, arguments={"x-max-length": 2})
    for _ in range(5):
        channel.basic_publish("", queue, "task")
    page.go(f"queues/%2F/{queue}")
    page.press("Move")
    page.submit("Move", {"To queue": f"{queue}-small"})
    assert "Moved only 2 of 5 messages" in page.outcome()


def test_a_move_of_several_batches_moves_as_many_as_were_asked_for(page, channel, queue, worker):
    channel.queue_declare(f"{queue}-far", durable=True)
    for _ in range(2200):
        worker.basic_publish("", queue, "task")
    wait_until(lambda: ready_count(channel, queue), 2200)
    page.go(f"queues/%2F/{queue}")
    page.complete("Move", "Move", {"To queue": f"{queue}-far", "How many": "2100"})
    assert [ready_count(channel, each) for each in (queue, f"{queue}-far")] == [100, 2100]


def test_a_job_is_found_dropped_and_replayed(page, channel, queue):
    origin, route = f"{queue}-origin", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
    channel.queue_declare(origin, durable=True, arguments=route)
    for body in ("good", "poison", "fine"):
        channel.basic_publish("", origin, body)
        channel.basic_reject(channel.basic_get(origin)[0].delivery_tag, requeue=False)
    wait_until(lambda: ready_count(channel, queue), 3)
    page.go(f"queues/%2F/{queue}")
    page.press("Peek")
    page.submit("Peek", {"Body contains": "poison"})
    page.shows("article.message pre", "poison")
    page.says("article.message h3", "Message 2")
    page.go("queues")
    page.go(f"queues/%2F/{queue}")
    page.complete("Drop", "Drop", {"Body contains": "poison"})
    page.complete("Replay", "Replay")
    assert [ready_count(channel, each) for each in (queue, origin)] == [0, 2]


def test_a_queue_is_paused_and_shows_how_long_its_job_waited(page, channel, queue):
    channel.basic_publish("", queue, "task")
    page.go(f"queues/%2F/{queue}")
    page.complete("Pause", "Pause")
    assert channel.basic_get(queue, auto_ack=True)[2] is None
    page.complete("Resume", "Resume")
    assert channel.basic_get(queue, auto_ack=True)[2] == b"task"
    page.says("main", "on average, 99% within")
