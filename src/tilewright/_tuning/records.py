"""Tuning results in the cache: a JSON entry for each kernel, search space, device and bucket of sizes.

The format's version is part of an entry's name, so releases that share a folder leave each other's entries alone.
"""

import ast
import hashlib
import json
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from tilewright._frontend.source import source_of
from tilewright._ir import format_function
from tilewright._runtime.constants import constant_key
from tilewright._runtime.host import device_at
from tilewright._runtime.registry import backend
from tilewright._store import read_entry, write_entry
from tilewright._tuning.probing import first_valid
from tilewright._tuning.problem import Entry, Problem
from tilewright._tuning.space import Candidate

FORMAT_VERSION = 1
_FINDINGS = ("predicted_us", "time_us", "rejection")


class Records:
    """A `method` is whatever a result depends on besides the problem, in JSON's types."""

    def __init__(self, problem: Problem, counted: Collection[str]) -> None:
        self._problem, self._numbers = problem, dict[object, int]()
        self._candidates = {_canonical(self._spelled(candidate)): candidate for candidate in problem.candidates}
        name, sizes = problem.kernel._name, problem.sizes(counted)
        self._head = {"kernel": name, "target": problem.target, "device": _device(problem), "sizes": sizes}
        self._identity = [self._head, _code(problem), backend(problem.target).fingerprint(), list(self._candidates)]

    def load(self, method: object) -> tuple[Entry, list[Entry]] | None:
        """The best, and all that were considered."""
        if (payload := read_entry("tuning", self._key(method))) is None:
            return None
        stored = json.loads(payload)
        # A later release of the compiler may refuse it.
        with (best := self._entry(stored["best"])).attempt():
            self._problem.build(best.candidate)
        return None if best.rejection else (best, [self._entry(trial) for trial in stored["trials"]])

    def save(self, method: object, best: Entry, entries: list[Entry]) -> None:
        results = {"best": self._trial(best), "trials": [self._trial(entry) for entry in entries]}
        write_entry("tuning", self._key(method), json.dumps(self._head | results).encode())

    def _key(self, method: object) -> str:
        digest = hashlib.sha256(json.dumps([self._identity, method]).encode()).hexdigest()[:32]
        return f"v{FORMAT_VERSION}-{re.sub(r'[^A-Za-z0-9_]', '_', self._problem.kernel._name)[:64]}-{digest}"

    def _trial(self, entry: Entry) -> dict[str, Any]:
        findings = {name: getattr(entry, name) for name in _FINDINGS}
        return {"config": self._spelled(entry.candidate), "added_hints": dict(entry.candidate.added_hints), **findings}

    def _entry(self, trial: Mapping[str, Any]) -> Entry:
        candidate = replace(self._candidates[_canonical(trial["config"])], added_hints=trial["added_hints"])
        return Entry(candidate, **{name: trial[name] for name in _FINDINGS})

    def _spelled(self, candidate: Candidate) -> dict[str, Any]:
        return {name: self._plain(value) for name, value in {**candidate.constants, **candidate.hints}.items()}

    def _plain(self, value: Any) -> Any:
        """A value that JSON lacks is named, and numbered in order of appearance, since two lambdas have one name."""
        if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
            return value
        if type(value) is tuple:
            return list(map(self._plain, value))
        number = self._numbers.setdefault(constant_key(value), len(self._numbers))
        return f"{getattr(value, '__name__', None) or re.sub(r' at 0x[0-9a-f]+', '', repr(value))} #{number}"


def _canonical(config: Mapping[str, Any]) -> str:
    return json.dumps(config, sort_keys=True)


def _device(problem: Problem) -> str:
    device = device_at(problem.place, problem.target)
    return f"{device.name}, {device.processors} processors"


def _code(problem: Problem) -> list[str]:
    """The kernel's statements, and the IR of one candidate, which also covers the functions and globals that it uses
    and all that it is specialised on. Neither says where the kernel is."""
    statements = [ast.dump(statement) for statement in source_of(problem.kernel._pyfunc, None).body]
    return [*statements, re.sub(r"(?m)  # line \d+$", "", format_function(first_valid(problem)))]
