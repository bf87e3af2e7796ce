"""Generation from the weights of a Llama-like model, with fused operators and on a GPU a CUDA graph."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from tilewright import ops
from tilewright.integrations._layers import check_model

#: From the logits of each sequence, its next token.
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
        self.tables = ops.rope_tables(capacity, self.layers[0].attention.head_dim, like=like, scaling=scaling)
        # A graph reads and writes these two.
        self.tokens = like.new_zeros((batch, 1), dtype=torch.int64)
        self.lengths = like.new_zeros(batch, dtype=torch.int32)

    def generate(self, prompts: Tensor) -> Iterator[list[int]]:
        """Each sequence's next token, until the cache is full."""
        self.prefill(prompts)
        for _ in range(self.capacity - prompts.shape[1]):
            tokens = self.tokens[:, 0].tolist()
            self.step()  # a GPU works on while the caller looks at the tokens
            yield tokens

    @torch.no_grad()
    def prefill(self, prompts: Tensor) -> None:
        self.tokens.copy_(self.choose(self.logits(prompts, None))[:, None])
        self.lengths.fill_(prompts.shape[1])

    @torch.no_grad()
    def step(self) -> None:
        if not self.tokens.is_cuda:
            return self._advance()
        if self.graph is None:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                self._advance()
            self.graph = graph
        self.graph.replay()

    def logits(self, tokens: Tensor, lengths: Tensor | None) -> Any:
        """After the last token. With no `lengths`, the tokens start their sequences."""
        x = self.model.model.embed_tokens(tokens)
        for layer in self.layers:
            x = layer(x, self.tables, lengths)
        return ops.linear(_normed(x[:, -1], self.model.model.norm), self.model.lm_head.weight)

    def _advance(self) -> None:
        self.tokens.copy_(self.choose(self.logits(self.tokens, self.lengths))[:, None])
        self.lengths += 1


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

    def __call__(self, x: Tensor, tables: tuple[Tensor, Tensor], lengths: Tensor | None) -> Any:
        output, mlp = self.attention.o_proj, self.layer.mlp
        q, k, v = self._projected(_normed(x, self.layer.input_layernorm), tables, lengths)
        if lengths is None:
            self.caches[0, :, : x.shape[1]], self.caches[1, :, : x.shape[1]] = k, v
            mixed = ops.attention(q, k, v, **self.options)
        else:
            mixed = ops.attention_decode(q, self.caches[0], self.caches[1], k, v, cache_seqlens=lengths, **self.options)
        x = ops.linear(mixed.flatten(-2), output.weight, output.bias, residual=x)
        normed, gate, up = _normed(x, self.layer.post_attention_layernorm), mlp.gate_proj, mlp.up_proj
        if up.bias is None:
            hidden = ops.linear(normed, gate.weight, activation="silu", up_weight=up.weight)
        else:
            hidden = ops.silu_mul(ops.linear(normed, gate.weight, gate.bias), ops.linear(normed, up.weight, up.bias))
        return ops.linear(hidden, mlp.down_proj.weight, mlp.down_proj.bias, residual=x)

    def _projected(self, x: Tensor, tables: tuple[Tensor, Tensor], lengths: Tensor | None) -> tuple[Tensor, ...]:
        joined = ops.linear(x, self.weight, self.bias).unflatten(-1, (-1, self.attention.head_dim))
        q, k, v = joined.split(self.heads, 2)
        offset = 0 if lengths is None else lengths
        if hasattr(self.attention, "q_norm"):
            q, k = _normed(q, self.attention.q_norm), _normed(k, self.attention.k_norm)
            return ops.rope(q, *tables, offset=offset), ops.rope(k, *tables, offset=offset), v
        return *ops.rope(joined[:, :, : -self.heads[2]], *tables, offset=offset).split(self.heads[:2], 2), v


def _normed(x: Tensor, norm: Any) -> Any:
    return ops.rms_norm(x, norm.weight, norm.variance_epsilon)


def _joined(parameters: list[Tensor]) -> Tensor:
    """The parameters become views of it, so it takes no more memory."""
    whole = torch.cat([each.detach() for each in parameters])
    for parameter, part in zip(parameters, torch.split(whole, [len(each) for each in parameters]), strict=True):
        parameter.data = part
    return whole
