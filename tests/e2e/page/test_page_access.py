"""The chat page by keyboard, under axe and on a phone. With SLUICE_SCREENSHOTS=FOLDER, pictures of it go there."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.chat_page import FRANCE, PARIS, SAMPLE, SHOWPIECE, VERSION_1, ChatPage, screenshot_path, upload

# These two have every colour and every layout between them. The other two are for the pictures.
LOOKS = [("desktop", "light"), ("phone", "dark")]
if screenshot_path(""):
    LOOKS += [("desktop", "dark"), ("phone", "light")]


def inspect(tab, name):
    """No rule of axe's is broken, and nothing sticks out sideways."""
    if path := screenshot_path(name):
        tab.page.screenshot(path=path)
    found = Axe().run(tab.page)
    assert found.violations_count == 0, f"{name}: {found.generate_report()}"
    for part in tab["html, #scroller, .panel:visible, .box, dialog[open]"].all():
        assert part.evaluate("node => node.scrollWidth <= node.clientWidth"), f"{name}: {part}"


@pytest.mark.parametrize(("screen", "scheme"), LOOKS)
def test_every_view_passes_axe_and_fits(browser, demo_server, scheme, screen):
    is_phone = screen == "phone"
    size = {"width": 360, "height": 740} if is_phone else {"width": 1360, "height": 900}
    with browser.new_context(viewport=size, color_scheme=scheme, is_mobile=is_phone, has_touch=is_phone) as context:
        tab = ChatPage(context, demo_server.url)
        tab.set_local_storage(VERSION_1)
        tab.page.reload()
        expect(tab["#activity"]).to_have_class("loaded")
        brightness = tab["body"].evaluate("node => Number(getComputedStyle(node).backgroundColor.match(/\\d+/)[0])")
        assert (brightness > 128) == (scheme == "light")
        tab.hold_answers()
        tab.pick(upload("Streaming experts from an SSD, final draft.pdf", b"%PDF-" + bytes(90_000)))
        tab["#draft"].fill("How long does a token take?")
        tab.button("Send").click()
        wide = "x" * 120
        tab.feed_delta(
            reasoning_content="Let me see.", content=f"{wide}\n\n|{wide}|\n|-|\n\n```\n{wide}\n```\n\n{SAMPLE}"
        )
        tab.feed_delta(content=f"\n$${wide}$$ and ${wide}$")
        tab.finish()
        tab.button("Edit message").click()
        inspect(tab, f"{screen}-{scheme}-editing")

        tab.button("Cancel").click()
        tab.page.evaluate("held = null")
        tab.button("Retry").click()
        tab.feed_delta(reasoning_content="Count the reads.", content=SHOWPIECE)
        usage = {"prompt_tokens": 9120, "completion_tokens": 212, "tokens_per_second": 11.4}
        tab.feed({"choices": [{"finish_reason": "stop"}], "usage": usage})
        tab.finish()
        expect(tab[".hljs-keyword"].first).to_be_visible()
        inspect(tab, f"{screen}-{scheme}-chat")
        tab.button("Chat settings").click()
        inspect(tab, f"{screen}-{scheme}-settings")
        tab.page.keyboard.press("Escape")
        if is_phone:
            tab.button("Engine").tap()
            inspect(tab, f"{screen}-{scheme}-engine")
            tab.button("Close engine").tap()
            tab.button("Chats").tap()
        tab["#search"].fill("the")
        inspect(tab, f"{screen}-{scheme}-search")
        tab.button(f"Options for {FRANCE}").click()
        inspect(tab, f"{screen}-{scheme}-options")
        assert tab.faults == []


def test_the_keyboard_is_enough_on_a_narrow_screen(tab):
    tab.page.set_viewport_size({"width": 360, "height": 640})
    expect(tab["#history"]).to_be_hidden()
    keyboard = tab.page.keyboard

    def go_to(name):
        for _ in range(30):
            keyboard.press("Shift+Tab")
            if tab.button(name).and_(tab[":focus"]).count():
                return keyboard.press("Enter")
        pytest.fail(f"the keyboard does not reach {name}")

    keyboard.type("Repeat:")
    keyboard.press("Shift+Enter")
    keyboard.type("this\n")
    expect(tab.button("Retry")).to_be_enabled()
    assert tab.chat_requests[0]["messages"] == [{"role": "user", "content": "Repeat:\nthis"}]
    go_to("Edit message")
    expect(tab[".editor textarea"]).to_be_focused()
    keyboard.press("Escape")
    expect(tab.button("Edit message")).to_be_focused()
    keyboard.press("Enter")
    expect(tab[".editor textarea"]).to_be_focused()
    keyboard.press("ControlOrMeta+a")
    keyboard.type(f"{FRANCE}\n")
    expect(tab["#announcer"]).to_have_text(PARIS)
    expect(tab["#draft"]).to_be_focused()
    go_to("Chats")
    keyboard.press("Tab")
    expect(tab.button("New chat")).to_be_focused()
    expect(tab["main"]).to_have_js_property("inert", True)
    keyboard.press("Escape")
    expect(tab["#history"]).to_be_hidden()
    expect(tab.button("Chats")).to_be_focused()
