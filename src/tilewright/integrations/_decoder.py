"""Generation from the weights of a Llama-like model, with fused operators and on a GPU a CUDA graph.

Each launch of a layer is a dependent one, which sets itself up while the one before it ends.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from tilewright import ops
from tilewright.integrations._heads import rotate_and_cache
from tilewright.integrations._layers import check_model

#: From the logits of each sequence, its next token, or -1 if there is none. It must be fit for a CUDA graph.
Choose = Callable[[Tensor], Tensor]


def greedy(logits: Tensor) -> Tensor:
    return logits.argmax(-1)


class Decoder:
    """For `batch` sequences of equal length, up to `capacity` tokens each."""

    def __init__(self, model: Any, batch: int, capacity: int, choose: Choose = greedy) -> None:
        check_model(model)
        config, like = model.config, model.lm_head.weight
        self.model, self.capacity, self.choose = model, capacity, choose
        self.graph: torch.cuda.CUDAGraph | None = None
        self.layers = [_Layer(layer, batch, capacity) for layer in model.model.layers]
        scaling = {"max_position_embeddings": config.max_position_embeddings, **config.rope_parameters}
        scaling.pop("partial_rotary_factor", None)  # these families rotate whole heads
        self.tables = ops.rope_tables(capacity, self.layers[0].attention.head_dim, like=like, scaling=scaling)
        # A graph reads and writes these two.
        self.tokens = like.new_zeros((batch, 1), dtype=torch.int64)
        self.lengths = like.new_zeros(batch, dtype=torch.int32)

    def generate(self, prompts: Tensor) -> Iterator[list[int]]:
        """Each sequence's next token, until the cache is full."""
        self.prefill(prompts)
        for _ in range(self.capacity - prompts.shape[1]):
            tokens = self.tokens[:, 0].tolist()
            if min(tokens) < 0:
                raise FloatingPointError(f"the model's logits are not numbers in {self.model.dtype}")
            self.step()  # a GPU works on while the caller looks at the tokens
            yield tokens

    @torch.no_grad()
    def prefill(self, prompts: Tensor) -> None:
        self.lengths.zero_()
        self._advance(prompts)

    @torch.no_grad()
    def step(self) -> None:
        if not self.tokens.is_cuda:
            return self._advance(self.tokens)
        if self.graph is None:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                self._advance(self.tokens)
            self.graph = graph
        self.graph.replay()

    def _advance(self, tokens: Tensor) -> None:
        """Several `tokens` must start their sequences."""
        self.lengths += tokens.shape[1]
        x = self.model.model.embed_tokens(tokens)
        for layer in self.layers:
            x = layer(x, self.tables, self.lengths, layer is self.layers[-1])
        logits = ops.linear(_normed(x[:, 0], self.model.model.norm), self.model.lm_head.weight)
        self.tokens.copy_(self.choose(logits)[:, None])


class _Layer:
    def __init__(self, layer: Any, batch: int, capacity: int) -> None:
        self.layer, self.attention, config = layer, layer.self_attn, layer.self_attn.config
        projections = self.attention.q_proj, self.attention.k_proj, self.attention.v_proj
        self.weight = _joined([each.weight for each in projections])
        self.bias = None if projections[0].bias is None else _joined([each.bias for each in projections])
        self.heads = config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads
        # Heads first, so that each is read in one run.
        self.caches = self.weight.new_empty((2, batch, self.heads[1], capacity, self.attention.head_dim)).swapaxes(2, 3)
        window = getattr(self.attention, "sliding_window", getattr(config, "sliding_window", None))
        self.options = {"causal": True, "softmax_scale": self.attention.scaling, "window_size": ((window or 0) - 1, 0)}

    def __call__(self, x: Tensor, tables: tuple[Tensor, Tensor], lengths: Tensor, is_last: bool) -> Any:
        output, mlp = self.attention.o_proj, self.layer.mlp
        joined = ops.linear(_normed(x, self.layer.input_layernorm), self.weight, self.bias)
        q, k, v = joined.unflatten(-1, (-1, self.attention.head_dim)).split(self.heads, 2)
        q = rotate_and_cache(q, k, v, self.attention, tables, lengths, self.caches)
        if is_last:  # of the other tokens, only the keys and values matter
            q, x = q[:, -1:], x[:, -1:]
        if q.shape[1] == 1:
            mixed = ops.attention_decode(q, *self.caches, cache_seqlens=lengths, **self.options)
        else:
            mixed = ops.attention(q, *self.caches[:, :, : q.shape[1]], **self.options)
        x = ops.linear(mixed.flatten(-2), output.weight, output.bias, residual=x)
        normed, gate, up = _normed(x, self.layer.post_attention_layernorm), mlp.gate_proj, mlp.up_proj
        if up.bias is None:
            hidden = ops.linear(normed, gate.weight, activation="silu", up_weight=up.weight)
        else:
            hidden = ops.silu_mul(ops.linear(normed, gate.weight, gate.bias), ops.linear(normed, up.weight, up.bias))
        return ops.linear(hidden, mlp.down_proj.weight, mlp.down_proj.bias, residual=x)


def _normed(x: Tensor, norm: Any) -> Any:
    return ops.rms_norm(x, norm.weight, norm.variance_epsilon)


def _joined(parameters: list[Tensor]) -> Tensor:
    """The parameters become views of it, so it takes no more memory."""
    whole = torch.cat([each.detach() for each in parameters])
    for parameter, part in zip(parameters, torch.split(whole, [len(each) for each in parameters]), strict=True):
        parameter.data = part
    return whole
