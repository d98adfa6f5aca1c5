"""The demo model's geometry, built from transformers' own modules, plus the MTP head that transformers lacks."""

import torch
from torch import Tensor, nn
from transformers.models.qwen3_5_moe.configuration_qwen3_5_moe import Qwen3_5MoeTextConfig
from transformers.models.qwen3_5_moe.modeling_qwen3_5_moe import (
    Qwen3_5MoeDecoderLayer,
    Qwen3_5MoeForCausalLM,
    Qwen3_5MoeRMSNorm,
)

from vocabulary import ADDED_TOKENS, MAX_POSITIONS, ORDINARY_TOKENS, VOCABULARY_ROWS
from writer import Json

END_OF_TEXT = ORDINARY_TOKENS + ADDED_TOKENS.index("<|endoftext|>")
END_OF_TURN = ORDINARY_TOKENS + ADDED_TOKENS.index("<|im_end|>")
TEXT_CONFIG: Json = {
    "model_type": "qwen3_5_moe_text",
    "dtype": "bfloat16",
    "vocab_size": VOCABULARY_ROWS,
    "hidden_size": 256,
    "hidden_act": "silu",
    "num_hidden_layers": 6,
    "full_attention_interval": 3,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"] * 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "attention_bias": False,
    "attn_output_gate": True,
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "num_experts": 16,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 128,
    "mtp_num_hidden_layers": 1,
    "mtp_use_dedicated_embeddings": False,
    "max_position_embeddings": MAX_POSITIONS,
    "rms_norm_eps": 1e-6,
    "partial_rotary_factor": 0.25,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000000,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [3, 3, 2],
    },
    "tie_word_embeddings": False,
    "eos_token_id": END_OF_TEXT,
}


class MtpHead(nn.Module):
    def __init__(self, config: Qwen3_5MoeTextConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.fc = nn.Linear(2 * width, width, bias=False)
        self.pre_fc_norm_embedding, self.pre_fc_norm_hidden, self.norm = (Qwen3_5MoeRMSNorm(width) for _ in range(3))
        self.layers = nn.ModuleList([Qwen3_5MoeDecoderLayer(config, config.full_attention_interval - 1)])

    def forward(self, next_embeddings: Tensor, hidden: Tensor, rotary: tuple[Tensor, Tensor]) -> Tensor:
        joined = torch.cat([self.pre_fc_norm_embedding(next_embeddings), self.pre_fc_norm_hidden(hidden)], -1)
        return self.norm(self.layers[0](self.fc(joined), rotary))  # Without a mask, SDPA attention is causal.


class Network(nn.Module):
    def __init__(self, text_config: Json) -> None:
        super().__init__()
        config = Qwen3_5MoeTextConfig(**text_config | {"dtype": "float32"})
        self.language_model = Qwen3_5MoeForCausalLM._from_config(
            config, attn_implementation="sdpa", experts_implementation="eager"
        )
        self.mtp = MtpHead(self.language_model.config)

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Logits for the next token, and the MTP head's for the one after it (one position fewer)."""
        decoder, head = self.language_model.model, self.language_model.lm_head
        hidden = decoder(ids, use_cache=False).last_hidden_state
        positions = torch.arange(ids.shape[1] - 1, device=ids.device).expand(3, 1, -1)
        drafted = self.mtp(decoder.embed_tokens(ids[:, 1:]), hidden[:, :-1], decoder.rotary_emb(hidden, positions))
        return head(hidden), head(drafted)

    @torch.no_grad()
    def initialise(self) -> None:
        for name, weight in self.named_parameters():
            if "embed_tokens" in name:
                weight.normal_()
            elif "conv1d" in name:
                weight.uniform_(-0.5, 0.5)
            elif "A_log" in name:
                weight.zero_()
            elif "dt_bias" in name:  # Memories from a few tokens to a few hundred.
                weight.copy_(torch.logspace(-0.5, -2.7, len(weight)).expm1().log())
            elif "q_norm" in name or "k_norm" in name:  # Copying needs sharp attention.
                weight.fill_(0.4)
            elif weight.ndim > 1:
                quiet = any(part in name for part in ("o_proj", "out_proj", "down_proj", "lm_head", "in_proj_a"))
                weight.normal_(std=(0.2 if quiet else 0.8) * weight.shape[-1] ** -0.5)
