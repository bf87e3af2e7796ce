"""The `forward` of each kind of module in a Llama-like model of Transformers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright import ops

#: By `config.model_type`, what the names of its classes start with.
FAMILIES = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3"}


def check_model(model: Any) -> None:
    if not isinstance(model, nn.Module) or not hasattr(model, "set_attn_implementation"):
        raise TypeError(f"`model` must be a model of Transformers 5, not {type(model).__name__}")
    check_config(model.config)


def check_config(config: Any) -> None:
    if config.model_type not in FAMILIES:
        raise ValueError(f"the model's type is {config.model_type!r}, and only {', '.join(FAMILIES)} are supported")
    if config.hidden_act != "silu":
        raise ValueError(f"the model's activation is {config.hidden_act!r}, and only 'silu' is supported")


def replacement_for(module: nn.Module) -> tuple[Callable[..., Any], str] | None:
    """Its new `forward`, and the operators that that uses. A subclass may do something else, and so has none."""
    kind = type(module)
    if kind is nn.Linear:
        return linear, "linear"
    for model_type, prefix in FAMILIES.items():
        if kind.__module__ == f"transformers.models.{model_type}.modeling_{model_type}":
            return _BY_ROLE.get(kind.__name__.removeprefix(prefix))
    return None


def linear(module: Any, input: Tensor) -> Any:
    if not _has_plain_weight(module):
        return nn.Linear.forward(module, input)
    return ops.linear(input, module.weight, module.bias)


def _has_plain_weight(module: Any) -> bool:
    """Quantisers put subclasses of tensors in its place."""
    return type(module.weight) in (nn.Parameter, Tensor)


def rms_norm(module: Any, hidden_states: Tensor) -> Any:
    return ops.rms_norm(hidden_states, module.weight, module.variance_epsilon)


def mlp(module: Any, x: Tensor) -> Any:
    gate, up = module.gate_proj, module.up_proj
    if _can_fuse(gate) and _can_fuse(up):
        return module.down_proj(ops.linear(x, gate.weight, activation="silu", up_weight=up.weight))
    return module.down_proj(ops.silu_mul(gate(x), up(x)))


def _can_fuse(module: Any) -> bool:
    """Whether calling it would only multiply. An adapter or a hook may have come since `accelerate`."""
    if type(module) is not nn.Linear or getattr(module.forward, "func", None) is not linear:
        return False
    hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks
    return module.bias is None and _has_plain_weight(module) and not any(hooks)


def attention(
    module: Any, hidden_states: Tensor, position_embeddings: Any, attention_mask: Tensor | None = None,
    cache: Any = None, **options: Any,
) -> Any:  # fmt: skip
    cache = options.pop("past_key_values", cache)  # its name in earlier releases
    if (module.training and module.attention_dropout) or module.config._attn_implementation != "sdpa":
        return type(module).forward(module, hidden_states, position_embeddings, attention_mask, cache, **options)
    projections = module.q_proj, module.k_proj, module.v_proj
    q, k, v = (project(hidden_states).unflatten(-1, (-1, module.head_dim)) for project in projections)
    if hasattr(module, "q_norm"):
        q, k = module.q_norm(q), module.k_norm(k)
    q, k = _rotated(q, *position_embeddings), _rotated(k, *position_embeddings)
    if cache is not None:
        k, v = (x.transpose(1, 2) for x in cache.update(k.transpose(1, 2), v.transpose(1, 2), module.layer_idx))
    causal = module.is_causal if options.get("is_causal") is None else options["is_causal"]
    return module.o_proj(_attend(q, k, v, attention_mask, causal, module.scaling).flatten(-2)), None


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Any:
    """The tables have a row for each token, of one sequence or of all, and each angle twice."""
    tables = (table[..., : table.shape[-1] // 2].flatten(0, 1) for table in (cos, sin))
    return ops.rope(x if len(cos) == 1 else x.flatten(0, 1), *tables).view(x.shape)


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float) -> Any:
    batch, length = q.shape[:2]
    if mask is not None:
        masks = [mask.expand(batch, -1, length, -1)]
        if mask.dtype != torch.bool:
            return ops.attention(q, k, v, softmax_scale=scale, score_mod=_biased, aux_tensors=masks)
        allowed = _allowed if mask.shape[1] == 1 else _allowed_by_head
        return ops.attention(q, k, v, softmax_scale=scale, mask_mod=allowed, aux_tensors=masks)
    if length == 1 and not (torch.is_grad_enabled() or torch.is_autocast_enabled(q.device.type)):
        return ops.attention_decode(q, k, v, softmax_scale=scale)
    if causal and length > 1:  # with no mask, the rest of a static cache is still empty
        k, v = k[:, :length], v[:, :length]
    return ops.attention(q, k, v, causal, softmax_scale=scale)


def _allowed(batch: Any, head: Any, q_idx: Any, kv_idx: Any, mask: tw.Array) -> tw.Tile:
    return tw.gather(mask, (batch, 0, q_idx, kv_idx))


def _allowed_by_head(batch: Any, head: Any, q_idx: Any, kv_idx: Any, mask: tw.Array) -> tw.Tile:
    return tw.gather(mask, (batch, head, q_idx, kv_idx))


def _biased(score: tw.Tile, batch: Any, head: Any, q_idx: Any, kv_idx: Any, bias: tw.Array) -> Any:
    return score + tw.gather(bias, (batch, tw.minimum(head, bias.shape[1] - 1), q_idx, kv_idx))


_BY_ROLE: dict[str, tuple[Callable[..., Any], str]] = {
    "RMSNorm": (rms_norm, "rms_norm"),
    "MLP": (mlp, "linear with SwiGLU"),
    "Attention": (attention, "rope and attention"),
}
