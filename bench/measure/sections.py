"""The rows of each table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from bench.measure.engines import Contender, Engines
from bench.measure.machine import GIB
from bench.measure.models import Model
from bench.standin.geometry import GEOMETRIES, geometry_of

UNSLOTH_MIXES = ("UD-Q4_K_XL", "UD-IQ4_XS", "UD-Q3_K_XL", "UD-Q2_K_XL")
PEER_TOKENS = 64  # Under a budget, the peer takes about a second for each.
SHARE_CACHED_IN_4_GIB = 0.165  # Of the 35B's experts.


@dataclass(frozen=True)
class Row:
    label: str
    contenders: list[Contender]
    gpu: str | None = None  # The back end that it needs.
    gpu_memory_gib: int = 0  # Its budget on the GPU, if it has one.
    memory_gib: float | None = None  # Its budget of RAM, if it has one.
    is_resident: bool = False  # Its figures count only if every expert was in memory.
    is_warm: bool = False
    has_ballast: bool = False
    streams_from_disk: bool = False


@dataclass(frozen=True)
class Plan:
    engines: Engines
    geometry: str
    layers: int | None
    budgets_gib: list[float]

    def model(self, gguf_mix: str | None = None) -> Model:
        return Model(self.geometry, geometry_of(self.geometry, self.layers), gguf_mix, gguf_mix in (None, "Q4_0"))

    def under_budget(self, label: str, gib: float, model: Model, *options: object) -> Row:
        contender = self.engines.sluice(model, "cpu", "--memory", f"{round(gib * GIB) // 1024}K", *options)
        return Row(label, [contender], memory_gib=gib, streams_from_disk=True)

    def beside_peer(self, label: str, ours: Model, theirs: Model) -> Row:
        sluice = self.engines.sluice(ours, "cpu", "--tokens", PEER_TOKENS)
        return Row(label, [sluice, *self.engines.ik_llama(theirs, PEER_TOKENS, is_resident=True)], is_resident=True)


def cpu(plan: Plan) -> Iterator[Row]:
    model = plan.model()
    for gib in plan.budgets_gib:
        yield plan.under_budget(f"{gib:g} GiB", gib, model)
    yield Row("resident", [plan.engines.sluice(model, "cpu")], is_resident=True)
    gib = plan.budgets_gib[len(plan.budgets_gib) // 2]
    yield replace(plan.under_budget(f"{gib:g} GiB, warm", gib, model, "--warm"), is_warm=True)


def peer(plan: Plan) -> Iterator[Row]:
    for gib in plan.budgets_gib:
        row = plan.under_budget(f"{gib:g} GiB", gib, plan.model(), "--tokens", PEER_TOKENS)
        peers = plan.engines.ik_llama(plan.model("Q4_0"), PEER_TOKENS, is_resident=False)
        yield replace(row, contenders=row.contenders + peers, has_ballast=True)
    yield plan.beside_peer("resident", plan.model(), plan.model("Q4_0"))


def cuda(plan: Plan) -> Iterator[Row]:
    def row(label: str, gpu_gib: int, ram_gib: int | None, *options: str) -> Row:
        budgets = ["--gpu-memory", f"{gpu_gib}G", *(["--memory", f"{ram_gib}G"] if ram_gib else [])]
        return Row(label, [plan.engines.sluice(plan.model(), "cuda", *budgets, *options)], "cuda", gpu_gib, ram_gib)

    yield Row("all on the card", [plan.engines.sluice(plan.model(), "cuda")], "cuda", is_resident=True)
    yield row("8 GiB on the card, the rest in RAM", 8, None)
    yield row("8 GiB on the card, 12 GiB of RAM, warm", 8, 12, "--warm")
    yield row("4 GiB on the card, 8 GiB of RAM", 4, 8)


def vulkan(plan: Plan) -> Iterator[Row]:
    engines, model = plan.engines, plan.model("Q4_0")
    # Like the peer, Sluice runs once untimed, in which the driver compiles its kernels and raises the clock.
    # NVIDIA's second extension for matrices stays off, since AMD and Intel lack it.
    for label, kernels, switches in (
        ("all on the card", "matrices", {}),
        ("the same without cooperative matrices", "dots", {"GGML_VK_DISABLE_COOPMAT": "1"}),
    ):
        sluice = engines.sluice(model, "vulkan", "--warm", SLUICE_VULKAN_KERNELS=kernels)
        peers = engines.llama_vulkan(model, GGML_VK_DISABLE_COOPMAT2="1", **switches)
        yield Row(label, [sluice, *peers], "vulkan", is_resident=True)
    sluice = engines.sluice(model, "vulkan", "--warm", "--gpu-memory", "8G")
    yield Row("8 GiB on the card, the rest in RAM", [sluice], "vulkan", gpu_memory_gib=8)


def gguf(plan: Plan) -> Iterator[Row]:
    for mix in UNSLOTH_MIXES:
        yield plan.beside_peer(mix, plan.model(mix), plan.model(mix))


def gguf_streamed(plan: Plan) -> Iterator[Row]:
    gib = plan.budgets_gib[0]
    for mix in ("Q4_0", *UNSLOTH_MIXES):
        yield plan.under_budget(f"{mix} in {gib:g} GiB", gib, plan.model(mix))


def qwen4(plan: Plan) -> Iterator[Row]:
    name, baseline = f"qwen4-{plan.geometry}", plan.model()
    if name not in GEOMETRIES:
        raise ValueError(f"the section qwen4 has no Qwen4 model to set beside {plan.geometry}")
    model = Model(name, geometry_of(name, plan.layers))

    def both(device: str, *options: object) -> list[Contender]:
        pairs = (("Qwen3.6", baseline), ("Qwen4", model))
        return [plan.engines.sluice(each, device, *options, name=family) for family, each in pairs]

    cache = f"{round(SHARE_CACHED_IN_4_GIB * baseline.expert_bytes) // 1024}K"
    yield Row("CPU, resident", both("cpu"), is_resident=True)
    yield Row("CPU, the expert cache of 4 GiB", both("cpu", "--expert-cache", cache))
    yield Row("CPU, resident, after 32,768 tokens", both("cpu", "--depth", 32768, "--tokens", 64), is_resident=True)
    yield Row("CUDA, all on the card", both("cuda"), "cuda", is_resident=True)
    yield Row("CUDA, 8 GiB on the card", both("cuda", "--gpu-memory", "8G"), "cuda", gpu_memory_gib=8)

    assert model.geometry.qwen4
    geometry = replace(model.geometry, qwen4=replace(model.geometry.qwen4, gate_bits=16))
    contender = plan.engines.sluice(Model(f"{name}-16-bit-gates", geometry, is_kept=False), "cpu", name="Qwen4")
    # Even a resident model reads its table from disk.
    yield Row("CPU, resident, 16-bit gates", [contender], is_resident=True, streams_from_disk=True)


SECTIONS: dict[str, Callable[[Plan], Iterator[Row]]] = {
    "cpu": cpu,
    "peer": peer,
    "cuda": cuda,
    "vulkan": vulkan,
    "gguf": gguf,
    "gguf-streamed": gguf_streamed,
    "qwen4": qwen4,
}
