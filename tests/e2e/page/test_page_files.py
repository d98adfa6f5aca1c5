"""Documents and images on the chat page."""

import base64

from playwright.sync_api import expect

from tests.support.chat_page import FRANCE, PARIS, upload
from tests.support.image_files import FOLDER as IMAGE_FOLDER
from tests.support.image_files import FORMATS, TALL, WIDE, image_part, text_part

PDF = b"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 400 100]/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>> endobj
4 0 obj <</Length 67>> stream
BT /F 12 Tf 10 50 Td (The total of this invoice is 42 euros.) Tj ET
endstream endobj
trailer <</Root 1 0 R/Size 5>>
%%EOF
"""
TRAY = "#composer .files"


def file_part(name, kind, data):
    url = f"data:{kind};base64,{base64.b64encode(data).decode()}"
    return {"type": "file", "file": {"filename": name, "file_data": url}}


def test_documents_are_picked_dropped_pasted_sent_and_saved(tab, demo_server):
    odd_name, notes = "<img src=x>.txt", "Grüße\r\n".encode("utf-16")
    tab.pick(upload("invoice.pdf", PDF, "application/pdf"))
    tab.hand_over("drop", "main.ts", b"let x = 1;", "video/mp2t")
    tab.hand_over("paste", odd_name, notes)
    expect(tab[f"{TRAY} bdi"]).to_have_text(["invoice.pdf", "main.ts", odd_name])
    tab.hold_answers()
    tab.send("Read.")
    tab.feed_delta(content="Done.")
    tab.finish()

    tab.page.reload()
    with tab.page.expect_download() as download:
        tab["article .file"].first.click()
    assert download.value.path().read_bytes() == PDF
    tab.button("Edit message").click()
    tab.button("Remove main.ts").click()
    with tab.page.expect_response("**/chat/completions") as edited:
        tab.button("Send edit").click()
    assert edited.value.status == 200
    tab.page.keyboard.press("Escape")
    tab.button("Previous version of the message").click()
    with tab.page.expect_response("**/chat/completions"):
        tab.send("Again.")
    parts = [
        file_part("invoice.pdf", "application/pdf", PDF),
        file_part("main.ts", "text/plain", b"let x = 1;"),
        file_part(odd_name, "text/plain", notes),
        text_part("Read."),
    ]
    assert [request["messages"][0]["content"] for request in tab.chat_requests] == [[parts[0], *parts[2:]], parts]
    prompt = demo_server.post("/apply-template", {"messages": tab.chat_requests[1]["messages"]}).json()["prompt"]
    assert all(text in prompt for text in ("The total of this invoice is 42 euros.", "let x = 1;", "Grüße"))


def test_a_document_that_the_server_refuses_gives_the_draft_back(tab):
    tab.ask(FRANCE)
    tab.pick(upload("cut.pdf", PDF[:40]))
    tab.submit("What is the total?")
    expect(tab["#composer .problem"]).to_contain_text("cut.pdf")
    expect(tab["#draft"]).to_have_value("What is the total?")
    expect(tab[f"{TRAY} bdi"]).to_have_text(["cut.pdf"])
    tab.expect_texts(FRANCE, PARIS)
    assert (tab.saved_contents(), tab.table("files")) == ([[FRANCE, PARIS]], [])


def test_a_request_past_the_servers_limit_gives_the_draft_back(open_tab, serve):
    tab = open_tab(serve("demo", "--max-request-size", "1M").url)
    tab.pick(upload("long.txt", b"word " * (1 << 20)))
    tab.submit("Sum it up.")
    expect(tab["#composer .problem"]).to_contain_text("--max-request-size")
    expect(tab[f"{TRAY} bdi"]).to_have_text(["long.txt"])


def test_files_that_cannot_be_sent_are_refused_by_name(tab, tmp_path):
    expect(tab["#activity"]).to_have_text("Ready")
    for name, data in {"empty.txt": b"", "a.docx": b"PK\3\4\0\0", "cat.png": WIDE, "good.md": b"# Hi"}.items():
        (tmp_path / name).write_bytes(data)
    with (tmp_path / "huge.log").open("wb") as huge:
        huge.truncate(101 << 20)
    tab.pick(*(tmp_path / name for name in ("empty.txt", "a.docx", "cat.png", "huge.log", "good.md")))
    expect(tab["#composer .problem"]).to_have_text(
        "empty.txt is empty. a.docx is not a PDF, a text file, or an image of a kind that Sluice reads. "
        "cat.png is an image, and this model reads no images. huge.log is larger than 100 MiB."
    )
    expect(tab[f"{TRAY} bdi"]).to_have_text(["good.md"])


def test_images_are_pasted_dropped_chosen_sent_and_saved(open_tab, serve, seeing):
    server = serve(seeing, "--max-context", 300)
    tab = open_tab(server.url)
    tab.hand_over("paste", "wide.png", WIDE, "image/png")
    tab.pick(IMAGE_FOLDER / "baseline.jpg")
    tab.hand_over("drop", "without-a-type", TALL)
    expect(tab[f"{TRAY} img"]).to_have_count(3)
    tab.button("Remove baseline.jpg").click()
    expect(tab.ask("Which?").locator(".problem")).to_be_hidden()
    assert tab.chat_requests[0]["messages"] == [
        {"role": "user", "content": [image_part(WIDE), image_part(TALL), text_part("Which?")]}
    ]
    assert server.status()["images"]["encoded"] == 2
    expect(tab[TRAY]).to_be_hidden()
    tab.page.reload()
    expect(tab["article.user img"].last).to_have_js_property("naturalHeight", 420)


def test_images_that_the_browser_cannot_show_are_sent_too(open_tab, serve, seeing):
    server = serve(seeing, "--image-tokens", 4)
    tab = open_tab(server.url)
    names = ["plain.gif", "palette.bmp", "plain.avif", "plain.tiff", "plain.heic"]
    tab.pick(*(FORMATS / name for name in names))
    expect(tab[f"{TRAY} li"]).to_have_count(5)
    expect(tab[f"{TRAY} li"].last).to_contain_text("Image without a preview")
    expect(tab.ask("Which?").locator(".problem")).to_be_hidden()
    assert server.status()["images"]["encoded"] == 5


def test_large_images_are_saved_and_do_not_end_a_conversation(open_tab, serve, seeing, tmp_path):
    tab = open_tab(serve(seeing, "--max-context", 300).url)
    for name in "first.png", "second.png":
        (tmp_path / name).write_bytes(WIDE + name.encode() + bytes(12 << 20))
        tab.pick(tmp_path / name)
        tab.ask("What is it?")
    assert "An image was left out" in tab.chat_requests[1]["messages"][0]["content"][0]["text"]
    assert tab.chat_requests[1]["messages"][-1]["content"][0]["type"] == "image_url"
    expect(tab.answer).to_contain_text("1 earlier image left out")
    tab.page.reload()
    expect(tab["article.user img"]).to_have_count(2)
