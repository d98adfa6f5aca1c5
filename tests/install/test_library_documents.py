"""The installed library finds the PDF helper from its own place."""

import pytest

from sluice import Error, Model
from tests.support.chat_client import user
from tests.support.pdf_files import ENCRYPTION, file_part, pdf


def test_the_library_reads_a_pdf(library, monkeypatch):
    monkeypatch.setenv("SLUICE_LIBRARY", str(library))
    with Model("demo", device="cpu", threads=1) as model:

        def tokens(content):
            return model.chat(user(content), max_tokens=1).wait().usage["prompt_tokens"]

        text = '<document name="a.pdf">\n[Page 1 of 1]\nTotal: 12\n</document>\n\n'
        assert tokens([file_part(pdf("Total: 12"))]) == tokens(text)
        with pytest.raises(Error, match="a.pdf cannot be read: the PDF is encrypted"):
            tokens([file_part(pdf("Total: 12", trailer=ENCRYPTION))])
