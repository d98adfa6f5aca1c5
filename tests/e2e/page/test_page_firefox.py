"""The parts of the chat page that lean hardest on the browser, in Firefox: storage, files, streams and the worker.

Playwright cannot drive a distribution's Firefox, so this uses Mozilla's own client.
"""

import json
import socket

import pytest
from marionette_driver import By, Wait
from marionette_driver.errors import StaleElementException
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from tests.support.chat_page import PATIENCE_MS, SHOWPIECE, VERSION_1, find_browser, screenshot_path

# No name resolves, so neither Firefox's own services nor the page could reach beyond loopback.
PREFERENCES = {"network.dns.disabled": True, "network.proxy.type": 0}
TEXTS = "return Array.from(document.querySelectorAll(arguments[0]), (node) => node.textContent)"
SCRIPT_ERRORS = """return Services.console.getMessageArray()
  .filter((each) => each instanceof Ci.nsIScriptError && !(each.flags & (each.warningFlag | each.infoFlag)))
  .map((each) => each.message).filter((text) => text.includes(arguments[0]))"""


@pytest.fixture
def firefox(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    client = Marionette(
        bin=find_browser("firefox-esr", "firefox"),
        port=port,
        headless=True,
        prefs=PREFERENCES,
        app_args=["--remote-allow-system-access"],
        workspace=str(tmp_path),
        gecko_log=str(tmp_path / "firefox.log"),
    )
    try:
        client.start_session({"strictFileInteractability": False})
        client.timeout.implicit = PATIENCE_MS / 1000
        yield client
    finally:
        client.cleanup()


def test_an_old_chat_is_migrated_continued_and_kept(firefox, speaker, tmp_path):
    server = speaker(["hmm", "</think>", "\n\n", SHOWPIECE[:150], SHOWPIECE[150:]])

    def find(selector):
        return firefox.find_element(By.CSS_SELECTOR, selector)

    # The list of chats may be drawn anew between finding one and clicking it.
    def click(selector):
        patience = Wait(firefox, PATIENCE_MS / 1000, ignored_exceptions=StaleElementException)
        patience.until(lambda _: find(selector).click() or True)

    def expect_texts(selector, texts):
        def shown():
            return firefox.execute_script(TEXTS, [selector])

        Wait(firefox, PATIENCE_MS / 1000).until(lambda _: shown() == texts, message=f"{selector} is not {texts}")

    firefox.set_window_rect(width=1360, height=980)
    firefox.navigate(server.url)
    firefox.execute_script(
        "for (const [key, text] of arguments[0]) localStorage.setItem(key, text)", [list(VERSION_1.items())]
    )
    firefox.refresh()
    click("[title='Which is taller?']")
    find("article li:nth-child(2) img")
    click("[title='My name is Rosalind.']")
    find("#draft").send_keys("Explain.", Keys.ENTER)
    find("article:nth-child(6) .hljs-keyword")
    find("#send:not([hidden])")

    # This is no PDF to any server, so the draft must come back.
    (tmp_path / "cut.pdf").write_bytes(b"%PDF-1.4")
    find("#composer input[type=file]").send_keys(str(tmp_path / "cut.pdf"))
    find("#draft").send_keys("Read it.", Keys.ENTER)
    find("#composer .problem:not([hidden])")
    expect_texts("#composer bdi", ["cut.pdf"])
    assert find("#draft").get_property("value") == "Read it."

    firefox.execute_script("localStorage.clear()")
    firefox.refresh()
    expect_texts(".bubble", ["My name is Rosalind.", "What is my name?", "Explain."])
    expect_texts(".hljs-keyword", ["def", "return", "for", "in"])
    expect_texts(".formula:not(.display) annotation", ["k", "L", "h", "s", "B"])
    assert len(firefox.execute_script(TEXTS, ["#conversations .title"])) == len(VERSION_1)
    old = json.loads(next(iter(VERSION_1.values()))) | {"title": "Imported"}
    (tmp_path / "old.json").write_text(json.dumps(old), encoding="utf-16")
    find("#import-files").send_keys(str(tmp_path / "old.json"))
    find("[title='Imported']")
    with firefox.using_context("chrome"):
        assert firefox.execute_script(SCRIPT_ERRORS, [server.url]) == []

    if screenshot_path(""):
        for scheme, number in {"light": 1, "dark": 0}.items():
            firefox.set_pref("layout.css.prefers-color-scheme.content-override", number)
            for screen, width in {"desktop": 1360, "phone": 360}.items():
                firefox.set_window_rect(width=width, height=980)
                find("#engine[hidden]" if screen == "phone" else "#engine:not([hidden])")
                screenshot_path(f"firefox-{screen}-{scheme}").write_bytes(
                    firefox.screenshot(format="binary", full=False)
                )
