"""The sizes of the published models, from their config.json."""

from dataclasses import dataclass

ATTENTION_HEAD_SIZE, ROTARY_SIZE, ROPE_BASE, ROPE_SECTIONS = 256, 64, 10_000_000, [11, 11, 10]
ATTENTION_INTERVAL = 4  # Every fourth layer has attention, and the others have a delta net.
DELTA_HEAD_SIZE, CONVOLUTION_TAPS = 128, 4
CONTEXT, NORM_EPSILON = 262_144, 1e-6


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

    @property
    def keys(self) -> int:
        return self.key_heads * DELTA_HEAD_SIZE

    @property
    def values(self) -> int:
        return self.value_heads * DELTA_HEAD_SIZE


def has_attention(layer: int) -> bool:
    return (layer + 1) % ATTENTION_INTERVAL == 0


# fmt: off
GEOMETRIES = {
    #                layers, hidden, experts, chosen, width, query heads, value heads
    "35b":  Geometry(40,     2048,   256,     8,      512,   16,          32),
    "122b": Geometry(48,     3072,   256,     8,      1024,  32,          64),
    "397b": Geometry(60,     4096,   512,     10,     1024,  32,          64),
    # No published model is this small. It tries a command in seconds.
    "tiny": Geometry(4,      512,    32,      4,      256,   2,           4,  key_heads=2, kv_heads=1, vocabulary=1024),
}
# fmt: on
