"""The peer of our decoder: a Llama model of Transformers with a static cache, `torch.compile` and a CUDA graph.

Compiling all of a model takes minutes for each shape. So its layers run in groups that share one compiled function,
which costs only the fusion of one residual sum with the norm after it, for each group.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tilewright.integrations._decoder import Choose

_GROUP = 4


class StockDecoder:
    """As `Decoder` is used. It renumbers the model's layers."""

    def __init__(self, model: Any, batch: int, capacity: int, backend: str, choose: Choose) -> None:
        self.model, self.choose, layers = model, choose, list(model.model.layers)
        self.groups = [layers[first : first + _GROUP] for first in range(0, len(layers), _GROUP)]
        self.caches = [_static_cache(group, batch, capacity) for group in self.groups]
        self.tokens = model.lm_head.weight.new_zeros((batch, 1), dtype=torch.int64)
        self.graph: torch.cuda.CUDAGraph | None = None
        torch.compiler.reset()
        compiled = partial(torch.compile, fullgraph=True, dynamic=False, backend=backend)
        self.stages: list[Callable[..., Any]] = [compiled(stage) for stage in (_embedded, _through, _logits)]

    def rewind(self, length: int) -> None:
        for cache in self.caches:
            for layer in cache.layers:
                layer.cumulative_length.fill_(length)

    @torch.no_grad()
    def prefill(self, prompts: Tensor) -> None:
        self._advance(prompts)

    @torch.no_grad()
    def step(self) -> None:
        """The first compiles, which cannot be captured."""
        if self.graph:
            return self.graph.replay()
        self._advance(self.tokens)
        if self.tokens.is_cuda:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                self._advance(self.tokens)
            self.graph = graph

    def _advance(self, tokens: Tensor) -> None:
        embedded, through, logits = self.stages
        x, mask, angles = embedded(self.model.model, tokens, self.caches[0].layers[0])
        for group, cache in zip(self.groups, self.caches, strict=True):
            x = through(group, cache, x, mask, angles)
        self.tokens.copy_(self.choose(logits(self.model, x))[:, None])


def _static_cache(layers: list[Any], batch: int, capacity: int) -> Any:
    from transformers.cache_utils import Cache, StaticLayer

    cache = Cache(layers=[StaticLayer(capacity) for _ in layers])
    for number, (layer, own) in enumerate(zip(layers, cache.layers, strict=True)):
        attention = layer.self_attn
        attention.layer_idx = number
        like = attention.k_proj.weight.new_empty((batch, attention.config.num_key_value_heads, 0, attention.head_dim))
        own.lazy_initialization(like, like)
        # These are marked as having fixed addresses, which could tie the compiled code to one group. Copies are not.
        vars(own).update({name: x.clone() for name, x in vars(own).items() if isinstance(x, Tensor)})
    return cache


def _embedded(body: Any, tokens: Tensor, cache: Any) -> Any:
    """A prompt gets no mask, as in `generate`, so that it has the fastest causal attention."""
    x, length = body.embed_tokens(tokens), tokens.shape[1]
    positions = torch.arange(length, device=x.device) + cache.cumulative_length
    seen = (torch.arange(cache.max_cache_len, device=x.device) <= positions[0]).expand(len(x), 1, 1, -1)
    return x, seen if length == 1 else None, body.rotary_emb(x, position_ids=positions[None])


def _through(layers: list[Any], cache: Any, x: Tensor, mask: Tensor | None, angles: Any) -> Tensor:
    for layer in layers:
        x = layer(x, mask, None, cache, True, angles)  # by position, since releases name the cache differently
    return x


def _logits(model: Any, x: Tensor) -> Any:
    return model.lm_head(model.model.norm(x[:, -1]))
