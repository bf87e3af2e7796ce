"""A whole model with random weights: our decoder against Transformers' compiled one, and against memory's bound."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from tilewright._bench.contests import WrongResultError
from tilewright._bench.operators.entries import Maker
from tilewright._bench.operators.races import copies
from tilewright._bench.results import Bar, Figure, Row
from tilewright._bench.stock_decoder import StockDecoder
from tilewright._bench.timing import Call, race, race_on_cpu, race_to_the_end
from tilewright.integrations._decoder import Decoder, greedy

_PEER, _UNIT = "Transformers, compiled", "tokens/s"
#: Between two sets of logits, each rounded to bfloat16 hundreds of times on its way. Unrelated ones differ by 1.4.
_TOLERANCE = 0.15
_COPIED_BYTES = 2**30


@dataclass(frozen=True)
class Setting:
    #: Of a `LlamaConfig`.
    sizes: Mapping[str, Any]
    prompt: int = 4096
    #: Decoding is timed for `steps` tokens after this many.
    context: int = 1024
    steps: int = 16
    batches: tuple[int, ...] = (1, 16)
    backend: str = "inductor"


LLAMA_3_8B = Setting(
    {"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256}
    | {"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 8192}
)


def rows(setting: Setting = LLAMA_3_8B) -> Iterator[tuple[str, Callable[[str], Row]]]:
    model = cache(partial(_random_model, setting.sizes))

    def measure(row: Callable[[Any, Setting, str], Row], device: str) -> Row:
        return row(model(device), setting, device)

    yield f"prefill of {setting.prompt} tokens", partial(measure, _prefill)
    for batch in setting.batches:
        yield f"decode, batch {batch}", partial(measure, partial(_decode, batch))
    yield "decode, batch 1, beside the bound", partial(measure, _beside_the_bound)


def _random_model(sizes: Mapping[str, Any], device: str) -> Any:
    """Each product keeps the size of its input."""
    import transformers

    options = {"initializer_range": sizes["hidden_size"] ** -0.5, "rope_parameters": {"rope_theta": 5e5}}
    with torch.device(device):
        config = transformers.LlamaConfig(**sizes, **options, attn_implementation="sdpa")
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


class _Watching:
    """Chooses greedily, and keeps the logits. Each replay of a graph writes those that it was captured with."""

    def __call__(self, logits: Tensor) -> Tensor:
        self.logits = logits
        return greedy(logits)


def _decoders(model: Any, batch: int, capacity: int, backend: str) -> tuple[Decoder, StockDecoder]:
    return Decoder(model, batch, capacity, _Watching()), StockDecoder(model, batch, capacity, backend, _Watching())


def _prompts(model: Any, batch: int, length: int) -> Tensor:
    return torch.randint(model.config.vocab_size, (batch, length), device=model.device)


def _difference(*decoders: Any) -> float:
    ours, theirs = (decoder.choose.logits.float() for decoder in decoders)
    error = float(((ours - theirs).norm(dim=-1) / theirs.norm(dim=-1)).max())
    if not error <= _TOLERANCE:
        raise WrongResultError(f"our logits differ from the peer's by {error:.3g}; {_TOLERANCE} is allowed")
    return error


def _row(times: Mapping[str, Figure], tokens: int, bar: float, error: float) -> Row:
    ours, peer = (times[name].rate(tokens * 1e6) for name in ("ours", "peer"))
    return Row(unit=_UNIT, ours=ours, peer_name=_PEER, peer=peer, bar=Bar(">=", bar), error=error)


def _prefill(model: Any, setting: Setting, device: str) -> Row:
    (ours, peer), prompts = _decoders(model, 1, setting.prompt, setting.backend), _prompts(model, 1, setting.prompt)
    ours.prefill(prompts)
    peer.prefill(prompts)
    error = _difference(ours, peer)
    contenders = {
        "ours": (ours.lengths.zero_, partial(ours.prefill, prompts)),
        "peer": (partial(peer.rewind, 0), partial(peer.prefill, prompts)),
    }
    return _row(race_to_the_end(contenders, device), setting.prompt, 1.05, error)


def _steps(decoder: Decoder | StockDecoder, setting: Setting) -> tuple[Call, Call]:
    def run() -> None:
        for _ in range(setting.steps):
            decoder.step()

    rewind = decoder.lengths.fill_ if isinstance(decoder, Decoder) else decoder.rewind
    return partial(rewind, setting.context), run


def _decode(batch: int, model: Any, setting: Setting, device: str) -> Row:
    ours, peer = _decoders(model, batch, setting.context + setting.steps, setting.backend)
    ours.prefill(prompts := _prompts(model, batch, setting.context))
    with torch.compiler.set_stance("force_eager"):
        peer.prefill(prompts)
    for _ in range(2):  # the second is a replay on both sides
        peer.tokens.copy_(ours.tokens)
        ours.step()
        peer.step()
    error = _difference(ours, peer)
    times = race_to_the_end({"ours": _steps(ours, setting), "peer": _steps(peer, setting)}, device)
    return _row(times, batch * setting.steps, 1.1, error)


def _beside_the_bound(model: Any, setting: Setting, device: str) -> Row:
    """A step reads each weight once, but for the embeddings. Other rows check this decoder's results."""
    ours = Decoder(model, 1, setting.context + setting.steps)
    ours.prefill(_prompts(model, 1, setting.context))
    speed = race_to_the_end({"ours": _steps(ours, setting)}, device)["ours"].rate(setting.steps * 1e6)
    weight_bytes = sum(x.nbytes for x in model.parameters()) - model.model.embed_tokens.weight.nbytes
    size = min(weight_bytes, _COPIED_BYTES)
    times = (race if device == "cuda" else race_on_cpu)(copies(size, 2, Maker(device, model.dtype)))
    bound = min(times.values(), key=lambda time: time.median).rate(size / weight_bytes * 1e6)
    return Row(unit=_UNIT, ours=speed, peer_name="weights at copy bandwidth", peer=bound, bar=Bar(">=", 0.8))
