"""The chat page in headless Chromium."""

import base64
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import Browser, BrowserContext, Locator, Page, expect, sync_playwright

FRANCE, PARIS = "What is the capital of France?", "The capital of France is Paris."
CODE = 'all:\n\techo "<b> &amp; $(X)"'
SAMPLE = f"""## Reading experts from disk

Only **a few** experts run for *each* token, so `a < b && c` and [the manual](https://example.org/a?b=1&c=2) say:

3. Route the token
4. Read what is missing
   - from the cache
   - or from the ~~tape~~ disk

| Width | Size |
| :-- | --: |
| 4 bits | 18 GB |

> A miss costs one read.

- [x] Tell <ada@example.org>

```make
{CODE}
```
"""
SHOWPIECE = r"""A token needs $k$ experts in each of $L$ layers. With a hit rate of $h$, the wait for the disk is

$$t = \sum_{l=1}^{L} \frac{k \, (1 - h_l) \, s}{B}$$

where $s$ is an expert's **size** and $B$ the disk's **bandwidth**:

```python
def seconds_per_token(hit_rates, k=8, size=1.7e6):
    # A fast SSD reads about 5 GB/s.
    return sum(k * (1 - h) * size / 5e9 for h in hit_rates)
```

| Hit rate | Wait |
| :-- | --: |
| 50% | 54 ms |
| 90% | 11 ms |
"""
# Local storage as the first release's page left it.
VERSION_1: dict[str, str] = json.loads((Path(__file__).parents[1] / "data/page/version1.json").read_text())
PATIENCE_MS = 60_000
# No name resolves, so neither Chromium's own services nor the page could reach beyond loopback.
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-gpu",
    # The address bar's own pages cost a second for each new profile. This list replaces Playwright's, hence the rest.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,SpareRendererForSitePerProcess,"
    "MediaRouter,DialMediaRouteProvider,OptimizationHints,Translate,PaintHolding",
]

# Stands in for the server's answers, so that a test can look at the page between any two pieces.
HELD_STREAM = """() => {
  const realFetch = fetch;
  window.fetch = async (path, init) => {
    if (!path.endsWith("chat/completions")) return realFetch(path, init);
    const start = (controller) => {
      window.held = controller;
      init.signal.onabort = () => controller.error(init.signal.reason);
    };
    return new Response(new ReadableStream({ start }));
  };
}"""

# Runs one request on one of the page's tables.
ON_TABLE = """([table, method, ...values]) => new Promise((resolve, reject) => {
  const opening = indexedDB.open("sluice");
  opening.onsuccess = () => {
    const transaction = opening.result.transaction(table, "readwrite");
    const request = transaction.objectStore(table)[method](...values);
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
    opening.result.close();
  };
})"""

HAND_OVER = """([event, name, type, text]) => {
  const data = new DataTransfer();
  data.items.add(new File([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))], name, { type }));
  const Kind = event === "paste" ? ClipboardEvent : DragEvent;
  document.activeElement.dispatchEvent(new Kind(event, { clipboardData: data, dataTransfer: data, bubbles: true }));
}"""


def find_browser(*names: str) -> str:
    program = next(filter(None, map(shutil.which, names)), None)
    if not program:
        # Ubuntu and Homebrew have no package that `make test` could install. CI must not pass without the page.
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{names[0]} is not installed: run `tools/setup_packages.sh browser`, or put one on PATH")
    return program


def screenshot_path(name: str) -> Path | None:
    folder = os.environ.get("SLUICE_SCREENSHOTS")
    return Path(folder) / f"{name}.png" if folder else None


def upload(name: str, data: bytes, kind: str = "") -> dict:
    return {"name": name, "mimeType": kind, "buffer": data}


@contextmanager
def chromium() -> Iterator[Browser]:
    program = find_browser("chromium", "chromium-browser")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


class ChatPage:
    def __init__(self, context: BrowserContext, url: str) -> None:
        self.page: Page = context.new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        self._origin = "/".join(url.split("/")[:3]) + "/"
        self.faults: list[str] = []
        self.chat_requests: list[dict] = []
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("console", self._note_violation)
        self.page.on("request", self._note_request)
        self.page.goto(url)

    def _note_violation(self, message) -> None:
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            self.faults.append(message.text)

    def _note_request(self, request) -> None:
        if not request.url.removeprefix("blob:").startswith((self._origin, "data:")):
            self.faults.append(f"outside request: {request.url}")
        if request.url.endswith("/v1/chat/completions"):
            self.chat_requests.append(request.post_data_json)

    def __getitem__(self, selector: str) -> Locator:
        return self.page.locator(selector)

    @property
    def answer(self) -> Locator:
        return self["article.assistant"].last

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def submit(self, text: str) -> None:
        self.page.evaluate("window.held = null")
        self["#draft"].fill(text)
        self["#draft"].press("Enter")

    def send(self, text: str) -> None:
        """Waits until the message is in the chat."""
        self.submit(text)
        expect(self["#draft"]).to_have_value("")

    def pick(self, *files: dict | Path) -> None:
        self["#composer input[type=file]"].set_input_files(files)

    def hand_over(self, event: str, name: str, data: bytes, kind: str = "") -> None:
        """Pastes or drops a file."""
        self.page.evaluate(HAND_OVER, [event, name, kind, base64.b64encode(data).decode()])

    def choose(self, title: str, option: str) -> None:
        self.button(f"Options for {title}").click()
        self.button(option).click()

    def delete(self, title: str) -> None:
        self.page.once("dialog", lambda dialog: dialog.accept())
        self.choose(title, "Delete")
        expect(self.button(f"Options for {title}")).to_have_count(0)

    def export(self, title: str, option: str = "Export JSON") -> bytes:
        with self.page.expect_download() as download:
            self.choose(title, option)
        return download.value.path().read_bytes()

    def edit(self, article: Locator, text: str) -> None:
        article.get_by_role("button", name="Edit").click()
        self[".editor textarea"].fill(text)
        self[".editor textarea"].press("Enter")
        expect(self[".editor"]).to_have_count(0)

    def expect_texts(self, *texts: str) -> None:
        """Of the branch that is shown, once no answer is under way."""
        expect(self[".bubble, .answer"]).to_have_text(list(texts))
        expect(self["#send"]).to_be_visible()

    def ask(self, text: str) -> Locator:
        """Waits for the end of the answer."""
        self.send(text)
        expect(self["#send"]).to_be_visible()
        return self.answer

    def local_storage(self) -> dict[str, str]:
        return self.page.evaluate("({...localStorage})")

    def set_local_storage(self, records: dict[str, str]) -> None:
        self.page.evaluate("records => void Object.assign(localStorage, records)", records)

    def table(self, name: str, method: str = "getAll", *values: object) -> list:
        return self.page.evaluate(ON_TABLE, [name, method, *values])

    def saved_contents(self) -> list[list[str]]:
        return sorted([message["content"] for message in chat["messages"]] for chat in self.table("chats"))

    def clipboard(self) -> str:
        return self.page.evaluate("navigator.clipboard.readText()")

    def hold_answers(self) -> None:
        self.page.evaluate(HELD_STREAM)

    def feed_bytes(self, data: bytes) -> None:
        self.page.wait_for_function("() => window.held")
        self.page.evaluate("bytes => held.enqueue(new Uint8Array(bytes))", list(data))

    def feed(self, chunk: dict) -> None:
        self.feed_bytes(f"data: {json.dumps(chunk)}\n\n".encode())

    def feed_delta(self, **delta: str) -> None:
        self.feed({"choices": [{"delta": delta}]})

    def finish(self, reason: str = "stop") -> None:
        self.feed({"choices": [{"delta": {}, "finish_reason": reason}]})
        self.feed_bytes(b"data: [DONE]\n\n")
        expect(self["#send"]).to_be_visible()

    def show_markdown(self, text: str) -> Locator:
        self.hold_answers()
        self.send("Show me.")
        self.feed_delta(content=text)
        self.finish()
        return self.answer.locator(".answer")
