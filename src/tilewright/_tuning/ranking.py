"""Puts candidates in the order in which they deserve to be measured, with the performance model if there is one."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

from tilewright._errors import TileError
from tilewright._runtime.registry import backend
from tilewright._tuning.problem import Entry, Problem
from tilewright._tuning.progress import Progress
from tilewright._tuning.space import Candidate

#: A price takes tens of milliseconds. These many of the user's configurations get one: first a spread of them, then
#: the neighbours of the best. The search goes on to the last number only while the compiler refuses them all.
_SPREAD, _MAX_PRICED, _MAX_REFUSED = 16, 36, 200
#: The compiler's choices are varied around these many, or around the best alone if nothing will be measured.
_VARIED = 3
#: The compiler's own choices came from measurements, so the model must promise this much for each that it overrules.
_MARGIN = 1.02
#: What is predicted to take this much longer than the best is measured only if places are left.
_HOPELESS = 1.25


def merit(predicted_us: float, added_hints: int) -> float:
    """The least is the model's pick."""
    return predicted_us * _MARGIN**added_hints


def listed(problem: Problem) -> list[Entry]:
    """In the user's order. Where hints have no use, one of those that differ only in hints is enough."""
    entries: dict[Hashable, Entry] = {}
    uses_hints = problem.profile or backend(problem.target).uses_hints
    for candidate in problem.candidates:
        entries.setdefault(candidate.key if uses_hints else candidate.constants_key, Entry(candidate))
    return list(entries.values())


def rank(problem: Problem, progress: Progress, will_measure: bool) -> list[Entry]:
    """The most promising first, and last those that have no price."""
    if not problem.profile:
        return listed(problem)
    search = _Search(problem, progress)
    search.price_configurations()
    search.price_hints(_VARIED if will_measure else 1)
    best = _mixed(search.best_first())
    others = [entry for entry in search.entries.values() if entry not in best]
    return best + others + [entry for entry in listed(problem) if entry.candidate.key not in search.entries]


class _Search:
    def __init__(self, problem: Problem, progress: Progress) -> None:
        self._problem, self._progress = problem, progress
        self.entries: dict[Hashable, Entry] = {}
        #: Of candidates with one plan, only the first is here.
        self._plans: dict[Hashable, Entry] = {}
        self._alternatives: dict[Entry, list[dict[str, int]]] = {}

    def best_first(self) -> list[Entry]:
        return sorted(
            self._plans.values(), key=lambda entry: merit(entry.predicted_us or 0, len(entry.candidate.added_hints))
        )

    def price_configurations(self) -> None:
        candidates = self._problem.candidates
        self._progress.stage("pricing", min(len(candidates), _MAX_PRICED))
        places = _coordinates(candidates)
        waiting = {candidate.key: candidate for candidate in candidates}

        def distance(key: Hashable, other: Hashable) -> int:
            return sum(abs(a - b) for a, b in zip(places[key], places[other], strict=True))

        gaps = dict.fromkeys(waiting, 1 << 30)
        while waiting and len(self.entries) < (_MAX_PRICED if self._plans else _MAX_REFUSED):
            if len(candidates) <= _MAX_PRICED:
                key = next(iter(waiting))
            elif len(self.entries) < _SPREAD or not self._plans:
                key = max(waiting, key=gaps.__getitem__)
                gaps = {other: min(gaps[other], distance(key, other)) for other in waiting}
            else:
                key = min(waiting, key=partial(distance, self.best_first()[0].candidate.key))
            self._price(waiting.pop(key))

    def price_hints(self, count: int) -> None:
        """Changes one choice at a time: in each of the best few, and once more in the best that this gives."""
        first = self.best_first()[:count]
        self._vary(first)
        self._vary([entry for entry in self.best_first()[:1] if entry not in first])

    def _vary(self, entries: list[Entry]) -> None:
        variants = [
            replace(entry.candidate, added_hints={**entry.candidate.added_hints, **hints})
            for entry in entries
            for hints in self._alternatives[entry]
        ]
        self._progress.stage("pricing the compiler's choices", len(variants))
        for variant in variants:
            self._price(variant)

    def _price(self, candidate: Candidate) -> None:
        from tilewright._analysis.pricing import price

        self._progress.advance()
        if candidate.key in self.entries:
            return
        entry = self.entries[candidate.key] = Entry(candidate)
        assert self._problem.profile
        try:
            found = price(*self._problem.launch_of(candidate), self._problem.profile, self._problem.call.stream)
            entry.predicted_us, self._alternatives[entry] = found.time_us, found.alternatives
            # A tuned parameter may be a run-time scalar, which the plan does not show.
            first = self._plans.setdefault((candidate.constants_key, found.identity), entry)
        except TileError as error:
            entry.fail(error)
        except Exception:  # What the model cannot follow may still run.
            return
        else:
            entry.rejection = None if first is entry else f"it compiles to the same as {first.candidate}"


def _coordinates(candidates: list[Candidate]) -> dict[Hashable, list[int]]:
    """For each name, where a candidate's value comes among those that the user gave."""
    configs = [candidate.config for candidate in candidates]
    orders: dict[str, dict[Any, int]] = {name: {} for config in configs for name in config}
    return {
        candidate.key: [order.setdefault(config.get(name), len(order)) for name, order in orders.items()]
        for candidate, config in zip(candidates, configs, strict=True)
    }


def _mixed(entries: list[Entry]) -> list[Entry]:
    """The model errs more between tile shapes than between hints. So two places of three go to constants that have none
    yet, and the third to further hints."""
    leaders: dict[Hashable, Entry] = {}
    seconds = [entry for entry in entries if leaders.setdefault(entry.candidate.constants_key, entry) is not entry]
    places = {entry: float(i) for i, entry in enumerate(leaders.values())}
    places |= {entry: 2 * i + 1.5 for i, entry in enumerate(seconds)}
    limit = _HOPELESS * min((entry.predicted_us or 0 for entry in entries), default=0)
    return sorted(entries, key=lambda entry: ((entry.predicted_us or 0) > limit, places[entry]))
