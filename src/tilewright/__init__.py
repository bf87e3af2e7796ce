"""Tilewright compiles kernels written as arithmetic on tiles, and runs them where their arrays are."""

import importlib as _importlib
import typing as _typing

from tilewright import compat as compat
from tilewright import compilation as compilation
from tilewright import tune as tune
from tilewright._errors import StaticException as StaticException
from tilewright._errors import TileCompilerExecutionError as TileCompilerExecutionError
from tilewright._errors import TileCompilerTimeoutError as TileCompilerTimeoutError
from tilewright._errors import TileError as TileError
from tilewright._errors import TileInternalError as TileInternalError
from tilewright._errors import TileRecursionError as TileRecursionError
from tilewright._errors import TileStaticAssertionError as TileStaticAssertionError
from tilewright._errors import TileStaticEvalError as TileStaticEvalError
from tilewright._errors import TileSyntaxError as TileSyntaxError
from tilewright._errors import TileTypeError as TileTypeError
from tilewright._errors import TileUnsupportedFeatureError as TileUnsupportedFeatureError
from tilewright._errors import TileValueError as TileValueError
from tilewright._explain.collectives import Collective as Collective
from tilewright._explain.explanation import explain as explain
from tilewright._language import *  # noqa: F403
from tilewright._runtime.descriptions import ArrayDescription as ArrayDescription
from tilewright._runtime.hints import ByTarget as ByTarget
from tilewright._runtime.host import device as device
from tilewright._runtime.host import empty as empty
from tilewright._runtime.kernel import compile as compile
from tilewright._runtime.kernel import kernel as kernel
from tilewright._runtime.kernel import launch as launch
from tilewright._runtime.targets import target as target
from tilewright._runtime.timeout import compiler_timeout as compiler_timeout
from tilewright._tuning.autotune import autotune as autotune
from tilewright._tuning.guard import guard as guard

__version__ = "0.1.0"
if not _typing.TYPE_CHECKING:  # a type checker cannot read a computed list, and takes `*` and `x as x` for exports
    __all__ = [name for name in dir() if name[0] != "_"]

    def __getattr__(name: str) -> object:
        """The operators load on first use, since they import PyTorch."""
        if name != "ops":
            raise AttributeError(f"module 'tilewright' has no attribute {name!r}")
        return _importlib.import_module("tilewright.ops")
