"""A pretrained model that sees names the colours and reads the word in a picture drawn here."""

import os

import pytest
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from PIL import Image, ImageDraw, ImageFont

REPOSITORY = os.environ.get("SLUICE_SEEING_MODEL", "Qwen/Qwen3.5-0.8B")


@pytest.fixture(scope="module")
def published():
    if os.path.isdir(REPOSITORY):
        return REPOSITORY
    try:
        return snapshot_download(REPOSITORY, allow_patterns=["*.json", "*.safetensors", "*.jinja"])
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"{REPOSITORY} cannot be downloaded: {type(error).__name__}")


@pytest.mark.parametrize(
    ("question", "words"),
    [("What colours are the circle and the square?", ["red", "blue"]), ("What word is written here?", ["harbor"])],
)
def test_it_describes_a_drawing(engine, published, tmp_path, question, words):
    picture = Image.new("RGB", (512, 384), "white")
    pen = ImageDraw.Draw(picture)
    pen.ellipse((50, 30, 220, 200), "red")
    pen.rectangle((290, 30, 460, 200), "blue")
    pen.text((256, 290), "HARBOR", "black", ImageFont.load_default(80), anchor="mm")
    picture.save(tmp_path / "drawing.png")
    options = ("--chat", "--no-think", "--temperature", 0, "--tokens", 80)
    answer = engine.json("generate", published, "--image", "drawing.png", "--prompt", question, *options)["text"]
    assert all(word in answer.lower() for word in words), answer
