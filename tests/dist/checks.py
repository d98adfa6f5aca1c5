"""What every form of a release must be able to do."""

import shutil

from tests.support.image_files import FOLDER, FORMATS
from tests.support.pdf_files import pdf

FRANCE, PARIS = "What is the capital of France?", "The capital of France is Paris."
# One for each library that decodes images.
IMAGES = [FOLDER / name for name in ("baseline.jpg", "alpha.png", "lossy.webp")]
IMAGES += [FORMATS / name for name in ("plain.gif", "jpeg.tiff", "alpha.avif", "tiles.heic")]


def check_answer(sluice, model="demo"):
    assert sluice.json("chat", model, "--temperature", 0, FRANCE)["text"] == PARIS


def check_pdf(sluice):
    def tokens_of(text):
        (sluice.folder / "a.pdf").write_bytes(pdf(text))
        return sluice.json("generate", "demo", "--file", "a.pdf", "--tokens", 1)["prompt_tokens"]

    assert tokens_of("Total: 12 apples and 7 pears") >= tokens_of("Total: 12") + 4


def check_images(sluice, model):
    question = ("chat", model, "What is it?", "--tokens", 1, "--image-tokens", 4)
    without = sluice.json(*question)["prompt_tokens"]
    for image in IMAGES:
        assert sluice.json(*question, "--image", shutil.copy(image, sluice.folder))["prompt_tokens"] > without


def check_pull(sluice, hub):
    sluice.with_environment(HF_ENDPOINT=hub.url).run("pull", "test/demo")
    check_answer(sluice, "test/demo")
