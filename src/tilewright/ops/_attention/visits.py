"""Which tiles a block visits. For a user's mask they are listed first, so that those which it hides cost nothing."""

import math
from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import Array, Bool, Int, empty
from tilewright.ops._attention.rules import Pairs, Rules, positions

HIDDEN, PARTLY, WHOLLY = 0, 1, 2
_CHUNK = 128
#: Fewer are not worth two more launches.
_FEWEST_TILES = 16


@dataclass(frozen=True)
class Visit:
    index: Any
    #: Whether the mask hides nothing of it. None if there is no list to say.
    is_whole: Any

    def masked(self, pairs: Pairs, scores: tw.Tile, head: Any, rows: tw.Tile, columns: tw.Tile, past_end: bool) -> Any:
        if self.is_whole is None or not self.is_whole:
            scores = pairs.hide(scores, rows, columns, past_end)
            if pairs.rules.mask_mod is not None:
                scores = tw.where(pairs.allowed(head, rows, columns), scores, -math.inf)
        return scores


def steps(lists: tw.Array | None, pairs: Pairs, head: Any, index: Any, near: tuple[Any, Any]) -> tuple[Any, Any]:
    """The bounds of the loop of the block that has tile `index`."""
    return near if lists is None else (0, _listed(lists, pairs, head, index, 0))


def visit(lists: tw.Array | None, pairs: Pairs, head: Any, index: Any, step: Any) -> Visit:
    if lists is None:
        return Visit(step, None)
    entry = _listed(lists, pairs, head, index, 1 + step)
    return Visit(entry >> 2, entry & WHOLLY != 0)


def _listed(lists: tw.Array, pairs: Pairs, head: Any, index: Any, place: Any) -> tw.Tile:
    by_batch, by_head = _mask_varies(pairs.rules)
    return tw.load(lists, (pairs.keys.batch if by_batch else 0, head if by_head else 0, index, place), ())


def _mask_varies(rules: Rules) -> tuple[bool, bool]:
    """With the batch, and with the head. Broadcasting shows it in the shape."""
    batch, head, position = (tw.zeros(shape, tw.int32) for shape in ((2, 1, 1, 1), (2, 1, 1), (1, 1)))
    allowed = tw.astype(rules.mask_mod(batch, head, position, position, *rules.aux), tw.bool_)
    shape = (allowed & tw.ones((1, 1, 1, 1), tw.bool_)).shape
    return shape[0] > 1, shape[1] > 1


def _distinct(rules: Rules, lists: tw.Array) -> tuple[Any, Any]:
    by_batch, by_head = _mask_varies(rules)
    return lists.shape[0] if by_batch else 1, lists.shape[1] if by_head else 1


@tw.kernel
def _classify(q: tw.Array, k: tw.Array, kinds: tw.Array, rules: Rules, BY_KEY: Bool, BM: Int, BN: Int) -> None:
    i, j = (tw.bid(1), tw.bid(0)) if BY_KEY else (tw.bid(0), tw.bid(1))
    rows, columns = positions(i, BM)[:, None], positions(j, BN)[None, :]
    batches, heads = _distinct(rules, kinds)
    for batch in range(batches):
        for head in range(heads):
            pairs = rules.sequences(q, k, tw.int32(batch))
            seen = Visit(0, None).masked(pairs, tw.zeros((BM, BN), tw.float32), head, rows, columns, True) == 0
            count = tw.sum(seen)
            kind = tw.where(count == BM * BN, WHOLLY, tw.where(count == 0, HIDDEN, PARTLY))
            tw.store(kinds, (batch, head, tw.bid(0), tw.bid(1)), kind.astype(kinds.dtype))


@tw.kernel
def _list(kinds: tw.Array, lists: tw.Array, rules: Rules) -> None:
    """Each list has its length, and then four times each tile's index plus its kind."""
    index, head, batch = tw.bid(0), tw.bid(1), tw.bid(2)
    batches, heads = _distinct(rules, kinds)
    if batch < batches and head < heads:
        count = tw.int32(0)
        for chunk in range(tw.cdiv(kinds.shape[3], _CHUNK)):
            kind = tw.load(kinds, (batch, head, index, chunk), (1, 1, 1, _CHUNK)).reshape((_CHUNK,))
            seen = (kind != HIDDEN).astype(tw.int32)
            places = count + tw.cumsum(seen, 0)
            tw.scatter(lists, (batch, head, index, places), 4 * positions(chunk, _CHUNK) + kind, mask=seen != 0)
            count += tw.sum(seen)
        tw.store(lists, (batch, head, index, 0), count)


def list_visits(q: Array, k: Array, rules: Rules, BM: int, BN: int, by_key: bool = False) -> Array | None:
    """For each tile of queries the tiles of keys that it sees, or `by_key` the other way round."""
    grid = (tw.cdiv(q.shape[1], BM), tw.cdiv(k.shape[1], BN))[:: -1 if by_key else 1]
    if rules.mask_mod is None or rules.query_starts is not None or grid[0] * grid[1] < _FEWEST_TILES:
        return None
    batch, heads = q.shape[0], q.shape[2]
    kinds, lists = empty(q, (batch, heads, *grid), tw.int8), empty(q, (batch, heads, grid[0], grid[1] + 1), tw.int32)
    _classify[grid](q, k, kinds, rules, by_key, BM, BN)
    _list[grid[0], heads, batch](kinds, lists, rules)
    return lists
