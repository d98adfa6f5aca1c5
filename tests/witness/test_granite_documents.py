"""A real model reads an invoice that Chromium prints to PDF."""

from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from tests.support.chat_client import sdk, user
from tests.support.chat_page import chromium
from tests.support.command import Sluice
from tests.support.pdf_files import file_part
from tests.support.server import Server

REPOSITORY = "ibm-granite/granite-3.1-1b-a400m-instruct"
QUESTION = "What is the total of this invoice?"
TOTAL = "1,583.47"
INVOICE = f"""<h1>Invoice 2291</h1><p>From: Café Supplies Ltd<br>Payable by 14 March</p>
<table width="100%"><tr><th align="left">Item<th align="left">Quantity<th align="left">Amount
<tr><td>Coffee grinder<td>2<td>$918.00<tr><td>Filter papers<td>40<td>$152.40
<tr><td>Office kettle<td>3<td>$369.12</table>
<table width="100%" style="break-before: page"><tr><td>Subtotal<td>$1,439.52<tr><td>Tax (10%)<td>$143.95
<tr><td><b>Total</b><td><b>${TOTAL}</b></table>"""


@pytest.fixture(scope="module")
def model():
    return Path(snapshot_download(REPOSITORY, allow_patterns=["*.json", "*.safetensors"]))


@pytest.fixture(scope="module")
def invoice():
    with chromium() as browser:
        page = browser.new_page()
        page.set_content(INVOICE)
        return page.pdf()


def test_generate_gives_the_total(sluice, model, invoice):
    (sluice.folder / "invoice.pdf").write_bytes(invoice)
    options = ("--chat", "--temperature", 0, "--tokens", 40)
    assert TOTAL in sluice.json("generate", model, "--file", "invoice.pdf", "--prompt", QUESTION, *options)["text"]


def test_the_server_gives_the_total_and_reuses_the_invoice(binary, tmp_path, model, invoice):
    with Server(Sluice(binary, tmp_path), model, "--cache-disk", 0, "--threads", 2) as server:

        def ask(question):
            messages = user([file_part(invoice, "invoice.pdf"), {"type": "text", "text": question}])
            return sdk(server).chat.completions.create(model="granite", messages=messages, temperature=0, max_tokens=40)

        first, second = ask(QUESTION), ask("By which date must it be paid?")
    assert TOTAL in first.choices[0].message.content
    assert "14" in second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens > second.usage.prompt_tokens - 24 > 100
