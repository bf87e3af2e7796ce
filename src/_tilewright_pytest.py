"""Gives pytest the option `--target` when it is asked to run `tilewright.conformance`.

pytest reads a package's conftest.py too late for that. It loads this module in every run, so this one stands outside
the package, imports nothing, and leaves the option's name free for other projects.
"""

from typing import Any


def pytest_load_initial_conftests(early_config: Any, args: list[str]) -> None:
    if any(arg.startswith("tilewright.conformance") for arg in args):
        early_config.pluginmanager.import_plugin("tilewright.conformance._plugin")
