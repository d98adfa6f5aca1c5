"""The network's forward pass for training: the same function on packed rows, with fixed shapes and no host waits."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from checkpoint import EXPERT_BITS, dequantise, quantise

CHUNK = 64
FORGET_ALL = -30.0  # A log decay that empties the delta state.
HIDDEN_SCORE = -1e4  # Finite, so that a wholly masked block of keys cannot give NaN.
Module = Any  # The types of nn.Module's children are not known statically.


class UnitLowerInverse(torch.autograd.Function):
    """(I + L)^-1 for the strictly lower triangle L, by doubling the size of the inverted diagonal blocks."""

    @staticmethod
    def forward(ctx: Any, lower: Tensor) -> Tensor:
        index = torch.arange(CHUNK, device=lower.device)
        inverse = torch.eye(CHUNK, device=lower.device)
        with torch.autocast(lower.device.type, enabled=False):
            for level in range(CHUNK.bit_length() - 1):
                block = index >> level
                corners = lower * ((block[:, None] == block + 1) & (block % 2 == 0))
                inverse = inverse - (torch.bmm(inverse @ corners, inverse) if level else corners)
        ctx.save_for_backward(inverse)
        return inverse

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        (inverse,) = ctx.saved_tensors
        return -(inverse.mT @ gradients[0] @ inverse.mT).tril(-1)


def delta_rule(q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor) -> Tensor:
    """The chunked gated delta rule. q, k and v are [rows, tokens, heads, width], the others [rows, tokens, heads]."""
    rows, tokens, heads, width = v.shape
    q, k, v, log_decay, beta = (
        x.transpose(1, 2).reshape(-1, CHUNK, x.shape[-1]) for x in (q, k, v, log_decay[..., None], beta[..., None])
    )
    total = log_decay.squeeze(-1).cumsum(-1)[..., None]
    decay = (total - total.mT).clamp(max=0).exp().tril()
    from_start, to_end = total.exp().to(v.dtype), (total[:, -1:] - total).exp().to(v.dtype)
    inverse = UnitLowerInverse.apply((k * beta) @ k.mT * decay).to(v.dtype)
    written, erased = inverse @ (v * beta), inverse @ (k * (beta * from_start))
    keys = (k * to_end).mT
    carry = from_start[:, -1:] * torch.eye(k.shape[-1], device=k.device, dtype=v.dtype) - keys @ erased
    carries, additions = (x.unflatten(0, (rows * heads, -1)).unbind(1) for x in (carry, keys @ written))
    states = [torch.zeros_like(additions[0])]
    for carried, added in zip(carries[:-1], additions[:-1], strict=True):
        states.append(torch.baddbmm(added, carried, states[-1]))
    before = torch.stack(states, 1).flatten(0, 1)
    out = (q * from_start) @ before + (q @ k.mT * decay.to(v.dtype)) @ (written - erased @ before)
    return out.view(rows, heads, tokens, width).transpose(1, 2)


def rms_norm(x: Tensor, gain: Tensor | None = None, eps: float = 1e-6) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        return functional.rms_norm(x, x.shape[-1:], None if gain is None else gain.to(x.dtype), eps)


class FastForward:
    """One pass over packed rows. `rounding` is 1 to see the experts as they will be quantised, else 0."""

    def __init__(self, network: Module, documents: Tensor, rounding: Tensor, dtype: torch.dtype) -> None:
        self.network, self.rounding, self.dtype = network, rounding, dtype
        self.live = (documents > 0)[..., None]
        positions = torch.arange(documents.shape[1], device=documents.device)
        visible = (documents[:, :, None] == documents[:, None]) & (positions[:, None] >= positions)
        self.attention_bias = torch.full_like(visible, HIDDEN_SCORE, dtype=dtype).masked_fill_(visible, 0)[:, None]
        angles = positions[:, None, None] * network.language_model.model.rotary_emb.inv_freq
        self.cos, self.sin = angles.cos().to(dtype), angles.sin().to(dtype)
        self.imbalances: list[Tensor] = []

    def run(self, ids: Tensor, mtp_rows: int) -> tuple[Tensor, Tensor, Tensor]:
        """The model's logits, the MTP head's for the first `mtp_rows` rows, and the last layer's normed input."""
        decoder, head, mtp = self.network.language_model.model, self.network.language_model.lm_head, self.network.mtp
        x = embeddings = decoder.embed_tokens(ids).to(self.dtype)
        for layer in decoder.layers[:-1]:
            x = self.layer(layer, x)
        probed, hidden = rms_norm(x), self.norm(decoder.norm, self.layer(decoder.layers[-1], x))
        following = self.norm(mtp.pre_fc_norm_embedding, embeddings[:mtp_rows].roll(-1, 1))
        x = mtp.fc(torch.cat([following, self.norm(mtp.pre_fc_norm_hidden, hidden[:mtp_rows])], -1))
        return head(hidden), head(self.norm(mtp.norm, self.layer(mtp.layers[0], x))), probed

    def norm(self, module: Module, x: Tensor) -> Tensor:
        return rms_norm(x, 1 + module.weight)

    def layer(self, layer: Module, x: Tensor) -> Tensor:
        u = self.norm(layer.input_layernorm, x)
        x = x + (
            self.attention(layer.self_attn, u) if hasattr(layer, "self_attn") else self.delta_net(layer.linear_attn, u)
        )
        return x + self.experts(layer.mlp, self.norm(layer.post_attention_layernorm, x))

    def delta_net(self, net: Module, u: Tensor) -> Tensor:
        taps = net.conv1d.weight[:, 0].T.contiguous().to(u.dtype)
        padded = net.in_proj_qkv(functional.pad(u * self.live, (0, 0, len(taps) - 1, 0)))
        mixed = padded[:, : u.shape[1]] * taps[0]
        for tap in range(1, len(taps)):
            mixed = mixed + padded[:, tap : tap + u.shape[1]] * taps[tap]
        queries_and_keys, v = functional.silu(mixed).split([2 * net.key_dim, net.value_dim], -1)
        width = net.head_k_dim
        unit = rms_norm(queries_and_keys.unflatten(-1, (-1, width)), eps=1e-6 / width) * width**-0.5
        q, k = unit[:, :, :, None].expand(-1, -1, -1, net.num_v_heads // net.num_k_heads, -1).flatten(2, 3).chunk(2, 2)
        log_decay = -net.A_log.exp() * functional.softplus(net.in_proj_a(u).float() + net.dt_bias)
        log_decay, beta = log_decay.masked_fill(~self.live, FORGET_ALL), net.in_proj_b(u).sigmoid() * self.live
        out = delta_rule(q * width**-0.5, k, v.unflatten(-1, (net.num_v_heads, -1)), log_decay, beta)
        return net.out_proj(rms_norm(out.contiguous(), net.norm.weight).flatten(2) * functional.silu(net.in_proj_z(u)))

    def rotate(self, x: Tensor) -> Tensor:
        half = self.cos.shape[-1]
        first, second, rest = x.split([half, half, x.shape[-1] - 2 * half], -1)
        return torch.cat([first * self.cos - second * self.sin, second * self.cos + first * self.sin, rest], -1)

    def attention(self, net: Module, u: Tensor) -> Tensor:
        q, gate = net.q_proj(u).unflatten(-1, (-1, 2 * net.head_dim)).chunk(2, -1)
        k, v = (projection(u).unflatten(-1, (-1, net.head_dim)) for projection in (net.k_proj, net.v_proj))
        q, k = self.rotate(self.norm(net.q_norm, q.contiguous())), self.rotate(self.norm(net.k_norm, k))
        k, v = (x[:, :, :, None].expand(-1, -1, -1, net.num_key_value_groups, -1).flatten(2, 3) for x in (k, v))
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        out = functional.scaled_dot_product_attention(q, k, v, self.attention_bias[: len(u)])
        return net.o_proj((out.transpose(1, 2) * gate.sigmoid()).flatten(2))

    def as_stored(self, weight: Tensor) -> Tensor:
        with torch.no_grad():
            error = self.rounding * (dequantise(*quantise(weight, EXPERT_BITS)) - weight)
        return weight + error

    def experts(self, block: Module, u: Tensor) -> Tensor:
        """All experts as one wide MLP, with those that the router passed over scaled by zero."""
        experts, used = block.gate.weight.shape[0], block.gate.top_k
        logits = functional.linear(u, block.gate.weight).float()
        chosen = torch.zeros_like(logits).scatter_(-1, logits.topk(used, sorted=False).indices, 1.0)
        shares = logits.masked_fill(chosen == 0, -torch.inf).softmax(-1).to(u.dtype)
        self.imbalances.append(experts / used * (chosen.mean((0, 1)) * logits.softmax(-1).mean((0, 1))).sum())
        gate, up = (
            functional.linear(u, w.flatten(0, 1)) for w in self.as_stored(block.experts.gate_up_proj).chunk(2, 1)
        )
        inner = (functional.silu(gate) * up).unflatten(-1, (experts, -1)) * shares[..., None]
        routed = inner.flatten(-2) @ self.as_stored(block.experts.down_proj).mT.flatten(0, 1)
        return routed + block.shared_expert_gate(u).sigmoid() * block.shared_expert(u)
