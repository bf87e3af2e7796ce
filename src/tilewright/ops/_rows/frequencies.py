"""RoPE's frequencies, under each way of stretching a model's context. The keys are those of Hugging Face's configs."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from tilewright.ops._checks import check_choice

#: In radians for each position; and what the cosines and sines are multiplied by.
Scaled = tuple[list[float], float]
Scaling = Mapping[str, Any]

_ORIGINAL_LENGTH = "original_max_position_embeddings"


def scaled_frequencies(length: int, dim: int, theta: float | None, scaling: Scaling) -> Scaled:
    if not isinstance(scaling, Mapping):
        raise TypeError(f"`scaling` must be a dict, not {type(scaling).__name__}")
    kind = scaling.get("rope_type") or scaling.get("type") or ("default" if not scaling else None)
    check_choice('scaling["rope_type"]', kind, _KINDS)
    theta = scaling.get("rope_theta", 10000.0) if theta is None else theta
    dim = int(dim * scaling.get("partial_rotary_factor", 1))
    if dim <= 0 or dim % 2:
        raise ValueError(f"`dim` must be even and positive, not {dim}")
    if not theta > 1:
        raise ValueError(f"`theta` must be more than 1, not {theta}")
    return _KINDS[kind](length, dim, theta, scaling)


def _needed(scaling: Scaling, key: str) -> Any:
    if scaling.get(key) is None:
        raise ValueError(f"`scaling` lacks {key!r}. If the model's config has it elsewhere, add it to the dict")
    if isinstance(scaling[key], (int, float)) and not scaling[key] > 0:
        raise ValueError(f"`scaling` must have a positive {key!r}, not {scaling[key]}")
    return scaling[key]


def _plain(dim: int, theta: float) -> list[float]:
    return [theta ** (-i / dim) for i in range(0, dim, 2)]


def _slowed(frequency: float, factor: float, how_far: float) -> float:
    """Unchanged where `how_far` is 0 or less, and divided by `factor` where it is 1 or more."""
    return frequency * (1 + min(max(how_far, 0), 1) * (1 / factor - 1))


def _stretch(scaling: Scaling) -> float:
    if scaling.get("factor") is None and "max_position_embeddings" in scaling:
        return float(_needed(scaling, "max_position_embeddings") / _needed(scaling, _ORIGINAL_LENGTH))
    return float(_needed(scaling, "factor"))


def _default(length: int, dim: int, theta: float, scaling: Scaling) -> Scaled:
    return _plain(dim, theta), 1.0


def _linear(length: int, dim: int, theta: float, scaling: Scaling) -> Scaled:
    return [frequency / _needed(scaling, "factor") for frequency in _plain(dim, theta)], 1.0


def _dynamic(length: int, dim: int, theta: float, scaling: Scaling) -> Scaled:
    excess = max(length / _needed(scaling, "max_position_embeddings") - 1, 0)
    return _plain(dim, theta * (1 + _needed(scaling, "factor") * excess) ** (dim / max(dim - 2, 1))), 1.0


def _llama3(length: int, dim: int, theta: float, scaling: Scaling) -> Scaled:
    """Pairs that turn seldom within the original context are slowed."""
    keys = "factor", "low_freq_factor", "high_freq_factor", _ORIGINAL_LENGTH
    factor, seldom, often, original = (_needed(scaling, key) for key in keys)
    span = max(often - seldom, 1e-9)
    return [_slowed(each, factor, (often - each * original / math.tau) / span) for each in _plain(dim, theta)], 1.0


def _yarn(length: int, dim: int, theta: float, scaling: Scaling) -> Scaled:
    """Likewise, but evenly in the number of the pair."""
    factor, original = _stretch(scaling), _needed(scaling, _ORIGINAL_LENGTH)
    turns = scaling.get("beta_fast") or 32, scaling.get("beta_slow") or 1
    first, last = (dim / 2 * math.log(original / (math.tau * count), theta) for count in turns)
    if scaling.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, dim - 1)
    frequencies = [
        _slowed(each, factor, (i - first) / (last - first or 1e-3)) for i, each in enumerate(_plain(dim, theta))
    ]

    growth = 0.1 * math.log(max(factor, 1))
    above, below = scaling.get("mscale"), scaling.get("mscale_all_dim")
    gain = (1 + growth * above) / (1 + growth * below) if above and below else 1 + growth
    return frequencies, float(scaling.get("attention_factor") or gain)


def _longrope(length: int, dim: int, theta: float, scaling: Scaling) -> Scaled:
    original = _needed(scaling, _ORIGINAL_LENGTH)
    key = "long_factor" if length > original else "short_factor"
    if len(factors := _needed(scaling, key)) != dim // 2:
        raise ValueError(f"`scaling` must have {dim // 2} numbers in {key!r}, one for each pair, not {len(factors)}")
    gain = scaling.get("attention_factor") or math.sqrt(1 + math.log(max(_stretch(scaling), 1), original))
    return [each / factor for each, factor in zip(_plain(dim, theta), factors, strict=True)], float(gain)


_KINDS: dict[Any, Callable[[int, int, float, Scaling], Scaled]] = {
    "default": _default,
    "linear": _linear,
    "dynamic": _dynamic,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}
