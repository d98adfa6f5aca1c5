"""The sizes of the published models, from their config.json."""

from dataclasses import dataclass, replace

ATTENTION_HEAD_SIZE, ROTARY_SIZE, ROPE_BASE, ROPE_SECTIONS = 256, 64, 10_000_000, [11, 11, 10]
ATTENTION_INTERVAL = 4  # Every fourth layer has attention, and the others have a delta net.
DELTA_HEAD_SIZE, CONVOLUTION_TAPS = 128, 4
CONTEXT, NORM_EPSILON = 262_144, 1e-6


@dataclass(frozen=True)
class Qwen4Sizes:
    model_type: str
    index_head_size: int
    gate_bits: int = 4  # Of the residual gates, which some conversions keep at 16.
    table_bytes: int = 2 * 10**9  # The real n-gram tables are larger, but a token reads 16 rows of any table.


@dataclass(frozen=True)
class Geometry:
    layers: int
    hidden: int
    experts: int
    chosen_experts: int
    expert_width: int  # The shared expert has the same width.
    query_heads: int
    value_heads: int  # Of the delta net, like key_heads.
    key_heads: int = 16
    kv_heads: int = 2
    vocabulary: int = 248_320
    qwen4: Qwen4Sizes | None = None

    @property
    def keys(self) -> int:
        return self.key_heads * DELTA_HEAD_SIZE

    @property
    def values(self) -> int:
        return self.value_heads * DELTA_HEAD_SIZE


def has_attention(layer: int) -> bool:
    return (layer + 1) % ATTENTION_INTERVAL == 0


TINY = Geometry(4, 512, 32, 4, 256, query_heads=2, value_heads=4, key_heads=2, kv_heads=1, vocabulary=1024)

# fmt: off
GEOMETRIES = {
    #                      layers, hidden, experts, chosen, width, query heads, value heads
    "35b":        Geometry(40,     2048,   256,     8,      512,   16,          32),
    "122b":       Geometry(48,     3072,   256,     8,      1024,  32,          64),
    "397b":       Geometry(60,     4096,   512,     10,     1024,  32,          64),
    # Its config.json has not been seen. These are the 35B's sizes and the defaults of transformers' config class.
    "qwen4-35b":  Geometry(40,     2048,   256,     8,      512,   16,          32, qwen4=Qwen4Sizes("qwen4_moe", 256)),
    "flash-next": Geometry(48,     2560,   512,     10,     640,   24,          48, qwen4=Qwen4Sizes("qwen4_exp", 128)),
    # No published model is this small. These two try a command in seconds.
    "tiny":       TINY,
    "qwen4-tiny": replace(TINY, qwen4=Qwen4Sizes("qwen4_moe", 128, table_bytes=10**6)),
}
# fmt: on


def geometry_of(name: str, layers: int | None) -> Geometry:
    whole = GEOMETRIES[name]
    if layers is None:
        return whole
    if layers not in range(ATTENTION_INTERVAL, whole.layers + 1, ATTENTION_INTERVAL):
        raise ValueError(f"--layers must be a multiple of {ATTENTION_INTERVAL}, up to {whole.layers} for {name}")
    return replace(whole, layers=layers)
