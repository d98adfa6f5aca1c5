"""The seeds that are a user's files, other programs' stores and the hub's answers."""

import json

from tests.fuzz.model_seeds import DATA, Seeds, entry
from tests.support.pdf_files import pdf

COMMIT, DIGEST = "a" * 40, "b" * 64

CONFIGS = [
    'model = "quick"\n[aliases]\nquick = "acme/first"\nhere = "~/model"\n'
    '[options]\nmemory = "4G"\ntemperature = 0.5\ntop_k = 3\nunload_after = "1h30m"\ndraft = "./head"\n'
    '[models."acme/first"]\nmax_context = 200\ndevice = "vulkan:1"\nyarn = 2\nkv_bits = 8\n',
    "options = {threads = 0x2, seed = 1_0}  # A comment.\n[aliases]\na = '''b\nc'''\n" + 'd = """\\u00e9\\\n e"""\n',
    "a = [[1, 2], [3.5, inf]]\nb = 1979-05-27T07:32:00.5+01:00\nc = 07:32:00\nd = 1979-05-27\n[[e.f]]\ng = true\n",
]
LAYERS = [
    {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{DIGEST}"}
    for kind in ("model", "projector", "draft", "params")
]
SOURCES = [{"type": "huggingface", "user": "acme", "repo": "Tiny-GGUF"}]
STORES = [
    {
        "ollama_models/manifests/registry.ollama.ai/library/tiny/latest": {"layers": LAYERS},
        "ollama_models/manifests/hf.co/acme/tiny/Q4_K_M": {"layers": LAYERS[:1]},
        f"ollama_models/blobs/sha256-{DIGEST}": "GGUF",
    },
    {
        "sluice_lm_studio_home/hub/models/acme/tiny/manifest.json": {
            "dependencies": [{"purpose": "baseModel", "sources": SOURCES}]
        },
        "sluice_lm_studio_home/models/acme/Tiny-GGUF/tiny-Q4_K_M-00001-of-00002.gguf": "GGUF",
        "sluice_lm_studio_home/models/acme/Tiny-GGUF/mmproj-F16.gguf": "GGUF",
    },
    {
        "llama_cache/manifest=acme=tiny=latest.json": {
            "ggufFile": {"rfilename": "a/t-00001-of-00001.gguf"},
            "mmprojFile": {"rfilename": "mmproj.gguf"},
        },
        "llama_cache/acme_tiny_a_t-00001-of-00001.gguf": "GGUF",
    },
    {
        "hf_hub_cache/models--acme--tiny/refs/main": COMMIT,
        f"hf_hub_cache/models--acme--tiny/snapshots/{COMMIT}/config.json": {},
        f"hf_hub_cache/models--acme--tiny/snapshots/{COMMIT}/a.safetensors": "",
        f"hf_hub_cache/models--acme--tiny/snapshots/{COMMIT}/model.safetensors.index.json": {
            "weight_map": {"a": "a.safetensors", "b": "b.safetensors"}
        },
    },
]
CHAT = [
    {"format": "sluice-chat", "version": 1, "model": "demo", "settings": {"temperature": "0.5", "think": "off"}},
    {
        "role": "user",
        "content": "Héllo",
        "images": [{"at": 1, "sha256": DIGEST}, {"at": 3, "sha256": DIGEST, "document": "a.pdf"}],
    },
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "1", "content": "2"},
    {"settings": {"top_k": 3, "tokens": "9"}},
    {"partner": {"url": "http://127.0.0.1:8000"}},
    {"chat_name": "A"},
    {"role": "user", "content": "Again"},
    {"withdraw": True},
    {"role": "user", "content": "Again"},
    {"retry": True},
]
NAMES = [
    "qwen3.6-35b",
    "acme/tiny@refs/pr/1:Q4_K_M",
    "hf.co/acme/tiny:latest",
    "hf://acme/tiny@v1/a/b.gguf",
    "https://huggingface.co/acme/tiny/blob/refs%2Fpr%2F1/a/b%20c.gguf?download=true#x",
    "https://huggingface.co/acme/tiny/tree/main/Q4_K_M",
    "1h30m5.5s",
    "1.5GiB",
    "---\nbase_model:\n- 'acme/tiny'\n---\n",
]
FILES = [
    {"type": "directory", "path": "a"},
    {"type": "file", "path": "config.json", "size": 2, "oid": COMMIT},
    {"type": "file", "path": "a/t-Q4_K_M-00001-of-00002.gguf", "size": 9, "lfs": {"oid": DIGEST}},
    {"type": "file", "path": "mtp-t-Q8_0.gguf", "size": 9},
]


def file_seeds() -> Seeds:
    images = (path for path in (DATA / "images").rglob("*.*") if path.suffix not in (".npz", ".json"))
    yield from (("image", path.read_bytes()) for path in images)
    pages = b"sluice-pages 1\n3\n0\n6\nH\xc3\xa9llo0\n1\n0\n4\nJPEG0\n12\n</document>\n0\n"
    for document in (pdf("Hello", "World"), pages, "Héllo </document>".encode("utf-16"), "Héllo\r\n".encode()):
        yield "document", document
    yield from (("config", text.encode()) for text in CONFIGS)
    for store in STORES:
        texts = {name: text if isinstance(text, str) else json.dumps(text) for name, text in store.items()}
        yield "stores", b"".join(entry(name, text) for name, text in texts.items())
    yield from (("chat", path.read_bytes()) for path in DATA.glob("saved/chats/*.jsonl"))
    yield from (("chat", "\n".join(map(json.dumps, CHAT)).encode(encoding)) for encoding in ("utf-8", "utf-16"))
    yield "background", json.dumps({"url": "http://127.0.0.1:8000/v1", "pid": 2, "options": ["--port"]}).encode()
    yield from (("name", name.encode()) for name in NAMES)
    for host in ("hub.invalid", "origin.invalid"):
        yield "listing", f'<https://{host}/api/tree?cursor=1>; rel="next"\n{json.dumps(FILES)}'.encode()
