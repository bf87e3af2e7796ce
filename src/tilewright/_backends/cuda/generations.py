"""Which of NVIDIA's targets a card gets, and which others it can run. Cards are named as targets are: "sm_87"."""

from typing import NamedTuple

from tilewright._backends.cuda import nvrtc


class Generation(NamedTuple):
    #: The oldest card that has all the instructions which the target's code uses.
    instructions: int
    shared_bytes: int
    #: Whether some of those are gone again in later cards.
    is_exclusive: bool = False


GENERATIONS = {
    "sm_80": Generation(80, 163 << 10),
    "sm_86": Generation(80, 99 << 10),
    "sm_89": Generation(89, 99 << 10),
    "sm_90": Generation(90, 227 << 10, is_exclusive=True),
    "sm_100": Generation(90, 227 << 10),
    "sm_120": Generation(90, 99 << 10),
}


def runs_on(target: str, card: str, shared_bytes: int) -> bool:
    """`shared_bytes` is the most that the card gives a block."""
    needs = GENERATIONS[target]
    if needs.is_exclusive:
        return card == target
    return needs.instructions <= _number(card) and needs.shared_bytes <= shared_bytes


def nearest_target(card: str, shared_bytes: int) -> str | None:
    """The card's own target, or else the one that makes the most of it. None if it is too old."""
    if card in GENERATIONS:
        return card
    fitting = [name for name in GENERATIONS if runs_on(name, card, shared_bytes)]
    return max(fitting, key=GENERATIONS.__getitem__, default=None)


def starts_early(card: str) -> bool:
    """Whether a launch can begin before the last one has ended."""
    return _number(card) >= 90


def binary_for(source: str, binary: bytes, target: str, card: str) -> bytes:
    """Machine code also runs on later cards of its own major version. For any other, the source is built again, with
    no instruction that the target lacks."""
    built, wanted = _number(target), _number(card)
    if built // 10 == wanted // 10 and built <= wanted:
        return binary
    return nvrtc.build(f"#define TW_GENERATION {GENERATIONS[target].instructions}\n{source}", card).cubin


def _number(name: str) -> int:
    return int(name.removeprefix("sm_"))
