"""The chats that the first release's page kept in local storage."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.chat_page import FRANCE, VERSION_1

RECORDS = {key.removeprefix("sluice.chat."): json.loads(text) for key, text in VERSION_1.items()}
(ROSALIND,) = (name for name, record in RECORDS.items() if "Rosalind" in record["title"])


@pytest.fixture
def old_tab(open_tab, demo_server):
    """A tab of the same origin without the page, which writes local storage as the old page does."""
    tab = open_tab(f"{demo_server.url}/health")
    tab.set_local_storage(VERSION_1)
    return tab


def assert_all_is_stored_once(tab):
    expect(tab["#conversations .title"]).to_have_count(len(RECORDS))
    chats = {chat["id"]: chat for chat in tab.table("chats")}
    assert chats.keys() == RECORDS.keys()
    for name, record in RECORDS.items():
        assert (chats[name]["title"], chats[name]["updated"]) == (record["title"], record["updated"])
        for new, old in zip(chats[name]["messages"], record["messages"], strict=True):
            images = [tab.table("files", "get", [name, file["id"]]) or "" for file in new.get("files", [])]
            assert old.items() <= (new | {"images": images}).items()
    assert tab.local_storage() == VERSION_1


def test_old_chats_open_whole_and_go_on(old_tab, open_tab, demo_server):
    tab = open_tab()
    assert_all_is_stored_once(tab)
    for record in RECORDS.values():
        tab.button(record["title"]).click()
        tab.expect_texts(*(message["content"] for message in record["messages"]))
    tab.button("Which is taller?").click()
    expect(tab["article img"]).to_have_count(2)
    tab.button("Too large to save").click()
    expect(tab["article .file"]).to_contain_text("Not saved")
    tab.button(FRANCE).click()
    expect(tab["#effort"]).to_have_value("none")
    tab.ask("Thanks")
    assert tab.chat_requests[0]["messages"][0] == {"role": "system", "content": "You are a helpful assistant."}
    bookmark = open_tab(f"{demo_server.url}/#{ROSALIND}")
    expect(bookmark.answer).to_contain_text("Your name is Rosalind.")


@pytest.mark.parametrize("table", ["files", "migrated"])
def test_a_migration_that_breaks_off_at_a_write_is_finished_by_the_next_load(old_tab, open_tab, demo_server, table):
    old_tab.page.add_init_script(f"""const put = IDBObjectStore.prototype.put;
      IDBObjectStore.prototype.put = function (...values) {{
        const request = put.apply(this, values);
        if (this.name === "{table}") request.onsuccess = () => this.transaction.abort();
        return request;
      }};""")
    old_tab.page.goto(demo_server.url)
    expect(old_tab["#conversations .title"]).to_have_count(len(RECORDS))
    old_tab.button("Which is taller?").click()
    expect(old_tab["article img"]).to_have_count(2)
    assert len(old_tab.table("chats")) == len(old_tab.table("migrated")) < len(RECORDS)
    old_tab.page.close()
    assert_all_is_stored_once(open_tab())


def test_tabs_that_start_together_migrate_each_chat_once(old_tab, demo_server):
    tabs = []
    old_tab.page.context.on("page", lambda page: tabs.append(page))
    old_tab.page.evaluate("() => { open('/'); open('/'); }")
    while len(tabs) < 2:
        old_tab.page.wait_for_timeout(50)
    for page in tabs:
        expect(page.locator("#conversations .title")).to_have_count(len(RECORDS))
    old_tab.page.goto(demo_server.url)
    assert_all_is_stored_once(old_tab)


def test_what_an_old_tab_adds_later_is_kept_too(old_tab, open_tab):
    record = json.loads(json.dumps(RECORDS[ROSALIND]))

    def go_on(word):
        record["messages"] += [{"role": "user", "content": word}, {"role": "assistant", "content": word.upper()}]
        record.update(parent=record["revision"], revision=word)
        old_tab.set_local_storage({f"sluice.chat.{ROSALIND}": json.dumps(record)})

    tab = open_tab()
    tab.button(record["title"]).click()
    go_on("one")
    expect(tab.answer).to_contain_text("ONE")
    tab.ask("Thanks")
    go_on("two")
    go_on("three")
    tab.button(f"{record['title']} (copy)").click()
    expect(tab.answer).to_contain_text("THREE")
    questions = [contents[4::2] for contents in tab.saved_contents() if contents[0] == record["title"]]
    assert questions == [["one", "Thanks"], ["one", "two", "three"]]


def test_a_deleted_chat_leaves_nothing_and_does_not_come_back(old_tab, open_tab):
    tab = open_tab()
    tab.delete("Which is taller?")
    tab.page.reload()
    expect(tab["#conversations .title"]).to_have_count(len(RECORDS) - 1)
    assert "taller" not in json.dumps([tab.local_storage(), tab.table("chats"), tab.table("migrated")])
    assert tab.table("files") == []
