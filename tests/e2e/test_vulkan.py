"""What Vulkan has beyond the tests that run on each device. tests/fake_gpu makes lavapipe look like a GPU."""

import json
import os
import shutil
from dataclasses import replace

import pytest
import xxhash

from tests.e2e.test_images import EMBEDDING_TOLERANCE, worst_error
from tests.support import image_files, seeded
from tests.support.chat_client import CHAT, ask, user
from tests.support.command import HANG_SECONDS, size_text
from tests.support.paths import DEMO_CHECKPOINT
from tests.support.reference_logits import Reference, describe, tolerance
from tests.support.scripted_models import byte_tokenizer
from tests.support.server import Server
from tests.support.tiny_cases import CASES, Case, decoder
from tests.support.tiny_models import write_checkpoint

on_vulkan = pytest.mark.skipif(not os.environ.get("SLUICE_TEST_VULKAN"), reason="`make test-vulkan` runs it")
on_lavapipe = pytest.mark.skipif(not os.environ.get("FAKE_GPU_LOADER"), reason="`make test-vulkan` runs it")

IDS = seeded.token_ids("vulkan", 70, 256)
MIB = 1 << 20
SHORT_RUN = ("bench", "demo", "--prompt-tokens", 4, "--tokens", 2)


@pytest.fixture
def fake(sluice, binary):
    """Makes a program that sees one GPU of this kind, and no card of NVIDIA's."""

    def with_gpu(kind, device="vulkan", **settings):
        variables = {f"FAKE_GPU_{name.upper()}": value for name, value in settings.items()}
        folders = f"{binary.parent / 'fake_gpu'}:{os.environ['LD_LIBRARY_PATH']}"
        return sluice.on(device).with_environment(
            LD_LIBRARY_PATH=folders,
            FAKE_GPU_KIND=kind,
            FAKE_GPU_REPORT="gpu.json",
            CUDA_VISIBLE_DEVICES="",
            **variables,
        )

    return with_gpu


def counts(engine):
    """Of the last run."""
    return json.loads((engine.folder / "gpu.json").read_text())


def notes(engine, kind):
    return sorted((engine.folder / "home/devices").glob(f"{kind}-*"))


def plan(engine, model="demo", *options):
    return engine.json("info", model, *options)["plan"]


def test_devices_lists_the_cpu_and_says_why_a_back_end_has_none(sluice):
    bare = sluice.with_environment(CUDA_VISIBLE_DEVICES="", VK_DRIVER_FILES="/none", VK_ICD_FILENAMES="/none")
    listed = bare.json("devices")
    assert [device["device"] for device in listed["devices"]] == ["cpu"]
    assert "Vulkan" in listed["unavailable"]["vulkan"]
    assert "CUDA" in listed["unavailable"]["cuda"]
    assert bare.run("devices").stdout.startswith("cpu       CPU (")
    assert "pass --device cpu" in bare.error("info", "demo", "--device", "vulkan:0")
    assert plan(bare)["device"] == "cpu"


@pytest.mark.parametrize("name", ["vulkan:", "vulkan:x", "cpu:0"])
def test_a_malformed_device_is_wrong_usage(sluice, name):
    assert f"not '{name}'" in sluice.error("info", "demo", "--device", name, status=2)


@on_vulkan
def test_a_gpu_is_named_by_its_place_in_the_list(sluice):
    gpus = [one for one in sluice.json("devices")["devices"] if one["device"].startswith("vulkan:")]
    assert gpus[0]["name"] in plan(sluice.on("vulkan:0"))["device_name"]
    assert f"there is no vulkan:{len(gpus)}" in sluice.on(f"vulkan:{len(gpus)}").error("info", "demo")


@on_vulkan
def test_an_unknown_level_is_named(sluice):
    assert "not 'fast'" in sluice.on("vulkan").with_environment(SLUICE_VULKAN_KERNELS="fast").error("info", "demo")


@on_vulkan
@pytest.mark.parametrize("level", ["dots", "matrices"])
def test_each_level_matches_transformers_whatever_the_chunk(sluice, checkpoint, level):
    name = "mlx-4bit"
    engine, reference = sluice.on("vulkan").with_environment(SLUICE_VULKAN_KERNELS=level), Reference.load(name)
    assert level in plan(engine)["device_name"]
    whole, chunked = (
        engine.score(checkpoint(name), reference.ids, "--top", CASES[name].vocabulary, *options)
        for options in ((), ("--chunk", 37))
    )
    errors = reference.errors(whole.logits())
    assert tolerance(CASES[name]).accepts(errors), describe(errors)
    assert chunked.differing_lines(whole) == []


@on_vulkan
def test_a_profile_counts_each_stage_and_changes_no_bit(sluice, checkpoint):
    engine, model = sluice.on("vulkan"), checkpoint("mlx-4bit")
    profiled = engine.with_environment(SLUICE_VULKAN_PROFILE=1)
    options = (IDS[:6], "--prefill", 2)
    assert profiled.score(model, *options).differing_lines(engine.score(model, *options)) == []
    lines = profiled.run("bench", model, "--prompt-tokens", 2, "--tokens", 5).stderr.splitlines()
    (routes,) = (line.split() for line in lines if line.endswith("route 1 x 1 x 1"))
    assert float(routes[0]) > 0
    assert int(routes[1]) == 5 * json.loads((model / "config.json").read_text())["text_config"]["num_hidden_layers"]


@on_vulkan
def test_image_embeddings_agree_with_transformers(binary, seeing, tmp_path):
    (tmp_path / "wide.png").write_bytes(image_files.WIDE)
    assert worst_error(binary, seeing, tmp_path / "wide.png", device="vulkan") < EMBEDDING_TOLERANCE


@on_vulkan
def test_an_image_of_several_chunks_gives_the_cpus_embeddings(binary, seeing, tmp_path):
    (tmp_path / "image").write_bytes(image_files.png(image_files.pattern("chunks", 416, 416)))
    found, wanted = (
        image_files.encode(binary, seeing, tmp_path / "image", device=name).embeddings for name in ("vulkan", "cpu")
    )
    assert image_files.relative_errors(found, wanted).max() < EMBEDDING_TOLERANCE


@on_lavapipe
def test_the_validation_layers_end_a_run_that_breaks_a_rule(fake):
    output = fake("integrated", fault="invalid").attempt(*SHORT_RUN)
    assert output.status < 0
    assert "VUID-vkCmdDispatchBase" in output.stdout + output.stderr


@on_lavapipe
@pytest.mark.parametrize(("kind", "fault"), [("discrete", ""), ("discrete", "no-import"), ("uncached", "")])
def test_streamed_experts_give_the_bits_of_resident_ones(fake, checkpoint, kind, fault):
    engine, model = fake(kind, fault=fault), checkpoint("mlx-mixed")
    resident = engine.score(model, IDS, "--prefill", 60)
    cache = size_text(3 * engine.smallest_budget("--expert-cache", "info", model))
    assert engine.score(model, IDS, "--prefill", 60, "--expert-cache", cache).differing_lines(resident) == []
    assert (counts(engine)["imports"] > 0) == (kind == "discrete" and not fault)


@on_lavapipe
def test_a_resident_step_is_recorded_once_and_takes_one_submission(fake, checkpoint):
    engine, found = fake("discrete"), []
    for steps in (5, 25):
        engine.score(checkpoint("mlx-mixed"), IDS[: 4 + steps], "--prefill", 4)
        found.append(counts(engine))
    per_step = {name: (found[1][name] - found[0][name]) / 20 for name in ("dispatches", "submissions")}
    # Only the last norm and the head are written anew.
    assert per_step == {"dispatches": 2, "submissions": 1}


@on_lavapipe
def test_dense_weights_may_be_larger_than_one_allocation(fake, tmp_path):
    config = decoder(3, 512, 263, 4, 1, head_dim=32) | {"intermediate_size": 2048}
    write_checkpoint(Case("qwen3", config), model := tmp_path / "wide")
    assert (model / "model.safetensors").stat().st_size > 16 * MIB
    limited, free = (one.score(model, IDS[:2]) for one in (fake("discrete", allocation=8 * MIB), fake("discrete")))
    assert limited.differing_lines(free) == []


@on_lavapipe
def test_a_cards_allocations_stay_within_its_budget(fake, checkpoint):
    engine, arguments = fake("discrete"), ("bench", checkpoint("bulky"), "--prompt-tokens", 8, "--tokens", 8)
    budget = engine.smallest_budget("--gpu-memory", *arguments) + 32 * MIB
    engine.run(*arguments, "--gpu-memory", size_text(budget))
    assert 32 * MIB < counts(engine)["peak_bytes"] <= budget - 32 * MIB, "the driver needs some of it"


@on_lavapipe
def test_an_integrated_gpu_has_one_cache_within_its_drivers_limit(fake, checkpoint):
    engine, model = fake("integrated", heap=200 * MIB), checkpoint("bulky")
    found = plan(engine, model)
    assert 32 * MIB < found["expert_cache_bytes"] < 100 * MIB
    assert "ram_expert_cache_bytes" not in found
    assert engine.json("bench", model, "--prompt-tokens", 8, "--tokens", 2)["generated_tokens"] == 2
    for heap in (130 * MIB, 100 * MIB):
        assert "may use only" in fake("integrated", heap=heap).error("info", model)


@on_lavapipe
def test_two_models_share_what_an_integrated_gpus_driver_grants(fake, checkpoint):
    engine = fake("integrated", heap=200 * MIB)
    large = shutil.copytree(checkpoint("bulky"), engine.folder / "bulky", copy_function=os.link)
    (large / "tokenizer.json").write_text(json.dumps(byte_tokenizer()))
    with Server(engine, large, DEMO_CHECKPOINT, "--draft", "off") as server:
        alone = server.status()["experts"]["slots"]
        for name in (DEMO_CHECKPOINT.name, "bulky") * 2:
            reply = server.post("/v1/completions", {"model": name, "prompt": [1, 2, 3], "max_tokens": 2})
            assert reply.status == 200, reply.text
        assert server.get("/status?model=bulky").json()["experts"]["slots"] < alone
        assert "Unloaded" not in server.log()


@on_lavapipe
def test_a_pass_is_no_larger_than_one_allocation(fake):
    free, limited = (plan(one)["chunk"] for one in (fake("discrete"), fake("discrete", allocation=8 * MIB)))
    assert limited < free
    engine = fake("discrete", allocation=8 * MIB)
    assert engine.json("bench", "demo", "--prompt-tokens", 2 * limited, "--tokens", 1)["generated_tokens"] == 1


@on_lavapipe
def test_pipelines_are_kept_and_a_damaged_file_is_passed_over(fake):
    engine = fake("integrated")
    engine.run(*SHORT_RUN)
    assert counts(engine)["loaded_cache_bytes"] == 0
    engine.run(*SHORT_RUN)
    assert counts(engine)["loaded_cache_bytes"] > 0
    [file] = notes(engine, "pipelines")
    file.write_bytes(file.read_bytes()[:-1])
    engine.run(*SHORT_RUN)
    assert counts(engine)["loaded_cache_bytes"] == 0


@on_lavapipe
def test_auto_never_takes_software(fake):
    assert plan(fake("", "auto"))["device"] == "cpu"
    assert "software that runs on the CPU" in fake("", "auto").run(*SHORT_RUN).stderr


@on_lavapipe
def test_auto_leaves_alone_a_card_that_cuda_is_kept_from(fake):
    assert plan(fake("discrete", "auto", vendor=0x10DE))["device"] == "cpu"
    assert plan(fake("discrete", vendor=0x10DE))["device"] == "vulkan"


@on_lavapipe
def test_auto_takes_a_card_only_if_its_results_are_right(fake, tmp_path):
    assert plan(fake("discrete", "auto"))["device"] == "vulkan"
    for fault in ("idle", "flat"):
        (other := tmp_path / fault).mkdir()
        broken = replace(fake("discrete", "auto", fault=fault), folder=other)
        assert "gave wrong results in a trial" in broken.run(*SHORT_RUN).stderr
        assert plan(broken)["device"] == "cpu"


@on_lavapipe
def test_auto_times_an_integrated_gpu_once_and_keeps_to_the_verdict(fake):
    engine = fake("integrated", "auto")
    plan(engine)
    assert counts(engine)["dispatches"] > 0
    [file] = notes(engine, "trial")
    assert file.read_text().split("\n")[1] in ("passed", "slower")
    for verdict, device in (("passed", "vulkan"), ("slower", "cpu")):
        file.write_text(f"{xxhash.xxh3_64_hexdigest(verdict.encode())}\n{verdict}")
        assert plan(engine)["device"] == device
        assert counts(engine)["dispatches"] == 0


@on_lavapipe
def test_saved_states_belong_to_the_kernels_that_made_them(fake):
    def cached_tokens(level):
        with Server(fake("integrated").with_environment(SLUICE_VULKAN_KERNELS=level), DEMO_CHECKPOINT) as server:
            reply = server.post(CHAT, {"messages": user("Tell me more. " * 60), "max_tokens": 1}).json()
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert cached_tokens("plain") == 0
    assert cached_tokens("plain") > 0
    assert cached_tokens("dots") == 0


@on_lavapipe
def test_a_lost_device_is_an_ordinary_failure(fake, tmp_path):
    with Server(fake("discrete"), DEMO_CHECKPOINT) as server:
        ask(server, max_tokens=2)
        (tmp_path / "device-is-lost").touch()
        assert server.post(CHAT, {"messages": user("Hello?")}).status == 500
        assert server.process.wait(HANG_SECONDS) == 1
        assert "the GPU is lost" in server.log()
    assert "Vulkan lost the GPU" in fake("integrated").error(*SHORT_RUN)
