"""The chat page's saved chats: failing storage, several tabs, search, export and import."""

import json

from playwright.sync_api import expect

from tests.support.chat_page import FRANCE, PARIS, VERSION_1, upload

FULL_DISK = """() => {
  const put = IDBObjectStore.prototype.put;
  window.fullTables = [];
  IDBObjectStore.prototype.put = function (...values) {
    if (fullTables.includes(this.name)) throw new DOMException("full", "QuotaExceededError");
    return put.apply(this, values);
  };
}"""


def exchange(tab, question, answer):
    tab.hold_answers()
    tab.send(question)
    tab.feed_delta(content=answer)
    tab.finish()


def import_file(tab, name, data):
    tab["#import-files"].set_input_files(upload(name, data))
    report = tab["#transfer-done, #transfer-problem"].filter(has_text=name)
    return report.inner_text()


def test_damaged_and_newer_records_are_left_alone_and_can_be_exported(tab):
    tab.ask(FRANCE)
    (sound,) = tab.table("chats")
    stored = {"loop": sound | {"messages": sound["messages"][::-1]}, "next": sound | {"version": 3}}
    for name, record in stored.items():
        tab.table("chats", "put", record, name)
    old = {"sluice.chat.cut": next(iter(VERSION_1.values()))[:30]}
    tab.set_local_storage(old)
    tab.page.reload()
    tab.ask("Thanks")
    expect(tab["#conversations .title"]).to_have_text(
        [FRANCE, "Damaged record", "From a newer Sluice", "Damaged record"]
    )
    assert {name: tab.table("chats", "get", name) for name in stored} == stored
    assert tab.local_storage() == old
    assert json.loads(tab.export("From a newer Sluice")) == stored["next"]


def test_full_storage_is_reported_and_saving_resumes_when_there_is_room(tab):
    tab.ask(FRANCE)
    tab.button("New chat").click()
    tab.page.evaluate(FULL_DISK)
    tab.page.evaluate("fullTables = ['files']")
    tab.pick(upload("notes.txt", b"abc"))
    exchange(tab, "Hi", "Ho")
    expect(tab["#notice"]).to_contain_text("not saved")
    assert (tab.saved_contents(), tab.table("files")) == ([["Hi", "Ho"], [FRANCE, PARIS]], [])
    tab.page.evaluate("fullTables = ['files', 'chats']")
    exchange(tab, "More", "Yes")
    exported = tab.export("Hi")
    assert b"data:text/plain;base64,YWJj" in exported
    assert "storage is full or blocked" in import_file(tab, "a.json", exported.replace(b"Yes", b"No"))

    tab.page.evaluate("fullTables = []")
    tab.delete(FRANCE)
    expect(tab["#notice"]).to_be_hidden()
    assert tab.saved_contents() == [["Hi", "Ho", "More", "Yes"]]
    assert tab.table("files") == ["data:text/plain;base64,YWJj"]


def test_blocked_storage_is_reported_and_the_chat_still_works(tab):
    tab.page.add_init_script("""for (const name of ["localStorage", "sessionStorage", "indexedDB"]) {
      Object.defineProperty(window, name, { get() { throw new DOMException("blocked", "SecurityError"); } });
    }""")
    tab.page.reload()
    expect(tab.ask(FRANCE).locator(".answer")).to_have_text(PARIS)
    expect(tab["#notice"]).to_contain_text("not saved")
    tab.delete(FRANCE)


def test_two_tabs_follow_each_other_and_a_conflict_becomes_two_branches(open_tab):
    first, second = open_tab(), open_tab()
    first.ask(FRANCE)
    second.button(FRANCE).click()
    second.expect_texts(FRANCE, PARIS)
    # Neither hears of the other, as if both wrote at the same moment.
    for tab in first, second:
        tab.page.evaluate("() => { window.tell = BroadcastChannel.prototype.postMessage; }")
        tab.page.evaluate("() => { BroadcastChannel.prototype.postMessage = () => {}; }")
    exchange(first, "Left", "left")
    exchange(second, "Right", "right")
    assert first.saved_contents() == [[FRANCE, PARIS, "Left", "left", "Right", "right"]]

    second.page.evaluate("() => { BroadcastChannel.prototype.postMessage = tell; }")
    second.button(f"Options for {FRANCE}").click()
    second["#chat-name"].fill("Both")
    second["#chat-name"].press("Enter")
    expect(first[".versions:visible"]).to_have_text("1 / 2")
    first.expect_texts(FRANCE, PARIS, "Left", "left")
    second.expect_texts(FRANCE, PARIS, "Right", "right")
    first.send("Under way")
    first["#draft"].fill("unsent")
    second.delete("Both")
    expect(first["#welcome"]).to_be_visible()
    expect(first["#draft"]).to_have_value("unsent")
    exchange(first, "Next", "one")
    assert first.saved_contents() == [["Next", "one"]]


def test_search_finds_words_on_any_branch_and_new_names(tab):
    exchange(tab, "Plans", "Take the ferry to Åland (1+1).")
    tab.edit(tab.answer, "Stay at home.")
    tab.button("New chat").click()
    exchange(tab, "Other", "A ferry.")
    tab.button("Options for Other").click()
    tab.page.keyboard.type("<b>Boats</b>\n")
    expect(tab["#chat-title"]).to_have_text("<b>Boats</b>")
    tab.page.keyboard.press("Control+k")
    for query, titles in {
        "boats": ["<b>Boats</b>"],
        "ferry": ["<b>Boats</b>", "Plans"],
        ".*": [],
        "åLAND (1+": ["Plans"],
    }.items():
        tab[":focus"].fill(query)
        expect(tab["#conversations .title"]).to_have_text(titles)
    expect(tab["#conversations mark"]).to_have_text("Åland")
    tab["#conversations .open"].click()
    tab.expect_texts("Plans", "Take the ferry to Åland (1+1).")


def test_an_export_comes_back_whole_however_it_was_saved(tab):
    tab.pick(upload("notes.txt", b"abc"))
    exchange(tab, "Grüße", "First")
    tab.edit(tab.answer, "<i>Second</i>")
    markdown = tab.export("Grüße", "Export Markdown").decode()
    assert markdown == "# Grüße\n\n## You\n\nAttached: notes.txt\n\nGrüße\n\n## Assistant\n\n<i>Second</i>\n"
    with tab.page.expect_download() as download:
        tab.button("Export all").click()
    text = download.value.path().read_text()
    before = tab.table("chats")[0], tab.table("files")
    tab.delete("Grüße")

    windows = json.dumps(json.loads(text), indent=2, sort_keys=True, ensure_ascii=False).replace("\n", "\r\n")
    assert import_file(tab, "a.json", windows.encode("utf-16")) == "Imported 1 chat from a.json."
    assert import_file(tab, "b.json", text.encode("utf-8-sig")) == "Imported 0 chats from b.json; 1 already here."
    (chat,) = tab.table("chats")
    assert (chat | {"id": before[0]["id"]}, tab.table("files")) == before
    assert import_file(tab, "c.json", text.replace("First", "Changed").encode()) == "Imported 1 chat from c.json."
    assert tab.saved_contents() == [["Grüße", word, "<i>Second</i>"] for word in ("Changed", "First")]

    (old,) = (text for text in VERSION_1.values() if "taller" in text)
    assert import_file(tab, "old.json", old.encode()) == "Imported 1 chat from old.json."
    tab.button("Which is taller?").click()
    expect(tab["article img"]).to_have_count(2)


def test_a_bad_import_names_its_cause_and_changes_nothing(tab, tmp_path):
    tab.pick(upload("notes.txt", b"abc"))
    exchange(tab, "Hi", "Ho")
    (good,) = json.loads(tab.export("Hi"))["chats"]
    question, answer = good["messages"]
    before = tab.table("chats")

    def second_with(**fields):
        return json.dumps({"version": 2, "chats": [good | {"title": "Sound"}, good | fields]}).encode()

    cases = {
        "it is not JSON": second_with()[:-9],
        "it is not Unicode text": b'{"a": "\xe9"}',
        "it is not a chat of Sluice's page": b"[" * 1000 + b"]" * 1000,
        "it comes from a newer Sluice": b'{"version": 3}',
        "in chat 2, the content of message 2 is not text": second_with(messages=[question, answer | {"content": 5}]),
        "message 1 follows a message that is not before it": second_with(messages=[answer, question]),
        "message 2 has no id of its own": second_with(messages=[question, question]),
        "has more than 20,000 entries": second_with(messages=[0] * 20_001),
        "the date is out of range": second_with(updated=1e300),
        "“notes.txt” is not a base64 data URL": second_with(files=dict.fromkeys(good["files"], "/status")),
    }
    for number, (cause, data) in enumerate(cases.items()):
        assert cause in import_file(tab, f"bad-{number}.json", data)
    with (tmp_path / "huge.json").open("wb") as huge:
        huge.truncate(501 << 20)
    tab["#import-files"].set_input_files(tmp_path / "huge.json")
    expect(tab["#transfer-problem"]).to_have_text("Nothing was imported from huge.json: it is larger than 500 MiB.")
    assert tab.table("chats") == before
