"""The weights of a stand-in for Qwen3.5 and Qwen3.6.

Routing is built into the weights. It resembles the real model's in its skew, in its reuse between tokens and in how
well the layer before predicts it, so every engine meets realistic cache misses. For that, the residual stream is cut
into bands, which the routers weigh by SHARES:

    band       holds                                  gives
    constant   the same values for every token        popular experts
    topic      layer 0's moving averages of tokens    reuse between tokens
    fresh      16 values that one layer writes        what the layer before cannot predict
    body       the token and all other outputs        the rest
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from bench.standin import geometry as sizes
from bench.standin.geometry import ATTENTION_HEAD_SIZE, CONVOLUTION_TAPS, DELTA_HEAD_SIZE, Geometry, has_attention
from bench.standin.tensors import GROUP, Floats, Matrix, Rows, Tensor, noise, quantize, random_floats, random_matrix
from bench.standin.tokenizer import control_id

CONSTANT, TOPIC, FRESH_WIDTH = slice(0, 64), slice(64, 320), 16
SHARES = {"constant": 0.09, "topic": 0.73, "fresh": 0.02, "body": 0.16}


def fresh(layer: int) -> slice:
    return slice(TOPIC.stop + FRESH_WIDTH * layer, TOPIC.stop + FRESH_WIDTH * (layer + 1))


class Qwen35:
    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self.hidden = geometry.hidden
        self.body = slice(-(-fresh(geometry.layers).start // GROUP) * GROUP, self.hidden)

    def config(self) -> dict[str, Any]:
        return {
            "architectures": ["Qwen3_5MoeForConditionalGeneration"],
            "model_type": "qwen3_5_moe",
            "tie_word_embeddings": False,
            "text_config": {"model_type": "qwen3_5_moe_text", **self.text_config()},
        }

    def text_config(self) -> dict[str, Any]:
        g = self.geometry
        return {
            "num_hidden_layers": g.layers,
            "layer_types": ["full_attention" if has_attention(i) else "linear_attention" for i in range(g.layers)],
            "full_attention_interval": sizes.ATTENTION_INTERVAL,
            "hidden_size": g.hidden,
            "hidden_act": "silu",
            "rms_norm_eps": sizes.NORM_EPSILON,
            "vocab_size": g.vocabulary,
            "eos_token_id": control_id(g.vocabulary, "<|endoftext|>"),
            "max_position_embeddings": sizes.CONTEXT,
            "num_attention_heads": g.query_heads,
            "num_key_value_heads": g.kv_heads,
            "head_dim": ATTENTION_HEAD_SIZE,
            "attn_output_gate": True,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": sizes.ROPE_BASE,
                "partial_rotary_factor": sizes.ROTARY_SIZE / ATTENTION_HEAD_SIZE,
                "mrope_interleaved": True,
                "mrope_section": sizes.ROPE_SECTIONS,
            },
            "linear_num_key_heads": g.key_heads,
            "linear_num_value_heads": g.value_heads,
            "linear_key_head_dim": DELTA_HEAD_SIZE,
            "linear_value_head_dim": DELTA_HEAD_SIZE,
            "linear_conv_kernel_dim": CONVOLUTION_TAPS,
            "num_experts": g.experts,
            "num_experts_per_tok": g.chosen_experts,
            "moe_intermediate_size": g.expert_width,
            "shared_expert_intermediate_size": g.expert_width,
            "mtp_num_hidden_layers": 0,
        }

    def shards(self) -> Iterator[list[Tensor]]:
        """All tensors, in the groups that an MLX checkpoint's files hold."""
        table_shape = (self.geometry.vocabulary, self.hidden)
        yield [Matrix("model.embed_tokens", table_shape, self.embedding)]
        for layer in range(self.geometry.layers):
            prefix = f"model.layers.{layer}."
            mixer = self.attention if has_attention(layer) else self.delta_net
            yield [*self.block_inputs(prefix, layer), *mixer(prefix, layer), *self.feed_forward(prefix, layer)]
        yield [*self.head_input(), Matrix("lm_head", table_shape, partial(self.body_noise, 2.0))]

    def norm(self, name: str, least_gain: float, most_gain: float, size: int) -> Floats:
        return random_floats(name + ".weight", least_gain, most_gain, size)

    def block_inputs(self, prefix: str, layer: int) -> Iterator[Tensor]:
        spread = 0.3 if layer else 0
        yield self.norm(prefix + "input_layernorm", 1 - spread, 1 + spread, self.hidden)
        yield self.norm(prefix + "post_attention_layernorm", 0.7, 1.3, self.hidden)

    def head_input(self) -> Iterator[Tensor]:
        yield self.norm("model.norm", 0.7, 1.3, self.hidden)

    def attention(self, prefix: str, layer: int) -> Iterator[Tensor]:
        prefix += "self_attn."
        queries, keys = self.geometry.query_heads * ATTENTION_HEAD_SIZE, self.geometry.kv_heads * ATTENTION_HEAD_SIZE
        yield random_matrix(prefix + "q_proj", 2 * queries, self.hidden)
        yield random_matrix(prefix + "k_proj", keys, self.hidden)
        yield random_matrix(prefix + "v_proj", keys, self.hidden)
        yield self.norm(prefix + "q_norm", 1, 1.6, ATTENTION_HEAD_SIZE)
        yield self.norm(prefix + "k_norm", 1, 1.6, ATTENTION_HEAD_SIZE)
        yield random_matrix(prefix + "o_proj", self.hidden, queries, gain=self.output_gain(0.4, fresh(layer), 4))

    def delta_net(self, prefix: str, layer: int) -> Iterator[Tensor]:
        prefix += "linear_attn."
        g = self.geometry
        channels = 2 * g.keys + g.values
        inputs = {"qkv": channels, "z": g.values, "b": g.value_heads, "a": g.value_heads}
        if layer == 0:
            for part, rows in inputs.items():
                yield Matrix(prefix + "in_proj_" + part, (rows, self.hidden), partial(self.topic_projection, part))
            yield Floats(prefix + "conv1d.weight", (channels, CONVOLUTION_TAPS, 1), partial(last_tap_only, channels))
        else:
            for part, rows in inputs.items():
                yield random_matrix(prefix + "in_proj_" + part, rows, self.hidden)
            yield random_floats(prefix + "conv1d.weight", -0.8, 0.8, channels, CONVOLUTION_TAPS, 1)
        yield random_floats(prefix + "A_log", -5, 0, g.value_heads)
        yield random_floats(prefix + "dt_bias", -1, 1, g.value_heads)
        yield random_floats(prefix + "norm.weight", 0.7, 1.3, DELTA_HEAD_SIZE)
        gain = self.output_gain(0.2, fresh(layer), 1.7) if layer else self.output_gain(0.2, TOPIC, 1.45)
        yield random_matrix(prefix + "out_proj", self.hidden, g.values, gain=gain)

    def feed_forward(self, prefix: str, layer: int) -> Iterator[Tensor]:
        prefix += "mlp."
        experts, width = self.geometry.experts, self.geometry.expert_width
        yield Matrix(prefix + "gate", (experts, self.hidden), partial(self.router, layer), bits=8)
        yield Matrix(prefix + "shared_expert_gate", (1, self.hidden), self.shared_expert_gate, bits=8)
        for name, stack, gain in (("shared_expert", (), 0.2), ("switch_mlp", (experts,), 0.4)):
            yield random_matrix(f"{prefix}{name}.gate_proj", *stack, width, self.hidden)
            yield random_matrix(f"{prefix}{name}.up_proj", *stack, width, self.hidden)
            yield random_matrix(f"{prefix}{name}.down_proj", *stack, self.hidden, width, gain=self.output_gain(gain))

    def output_gain(self, body: float, band: slice = slice(0), band_gain: float = 0) -> np.ndarray:
        """How strongly a block writes to each value of the residual stream."""
        gain = np.zeros(self.hidden)
        gain[self.body], gain[band] = body, band_gain
        return gain

    def body_noise(self, gain: float, rng: Generator) -> Iterator[Rows]:
        for rows in noise((self.geometry.vocabulary, self.hidden), gain, rng):
            rows.scales[:, : self.body.start // GROUP] = 0
            yield rows

    def embedding(self, rng: Generator) -> Iterator[Rows]:
        for rows in self.body_noise(self.hidden**0.5, rng):
            rows.codes[:, : GROUP // 2], rows.scales[:, 0] = 0xCC, 0.25  # The constant band is all ones.
            yield rows

    def router(self, layer: int, rng: Generator) -> Iterator[Rows]:
        weights = np.zeros((self.geometry.experts, self.hidden), np.float32)
        for band, share in zip((CONSTANT, TOPIC, fresh(layer), self.body), SHARES.values(), strict=True):
            width = band.stop - band.start
            weights[:, band] = rng.normal(0, (share / width) ** 0.5, (len(weights), width))
        yield quantize(weights, 8)

    def shared_expert_gate(self, rng: Generator) -> Iterator[Rows]:
        yield quantize(rng.normal(0, self.hidden**-0.5, (1, self.hidden)), 8)

    def topic_projection(self, part: str, rng: Generator) -> Iterator[Rows]:
        """Constant queries, keys and gates make each head of layer 0 a moving average of its values."""
        g, body_width = self.geometry, self.hidden - self.body.start
        one = (self.hidden / (GROUP + body_width)) ** 0.5  # What the input norm makes of a 1.
        rates = np.geomspace(0.4, 0.005, g.value_heads)
        offsets = {
            "qkv": np.r_[np.full(2 * g.keys, 1.0), np.full(g.values, -0.125)],
            "z": np.full(g.values, 1.0),
            "b": np.log(rates / (1 - rates)),
            "a": np.full(g.value_heads, -8.0),
        }[part]
        for first in range(0, len(offsets), DELTA_HEAD_SIZE):
            head_offsets = offsets[first : first + DELTA_HEAD_SIZE, None]
            weights = np.zeros((len(head_offsets), self.hidden), np.float32)
            weights[:, CONSTANT] = head_offsets / GROUP / one
            if part == "qkv" and first >= 2 * g.keys:
                weights[:, self.body] = rng.normal(0, 0.5 / one / body_width**0.5, (len(weights), body_width))
            yield quantize(weights)


def last_tap_only(channels: int, _: Generator) -> np.ndarray:
    taps = np.zeros((channels, CONVOLUTION_TAPS, 1), np.float32)
    taps[:, -1] = 1
    return taps
