"""The names that kernels use. Each op is a function that holds its signature, its documentation and its type rule."""

# ruff: noqa: F403
import types as _types
import typing as _typing

from tilewright._ir.dtypes import *
from tilewright._language.assembly import *
from tilewright._language.atomics import *
from tilewright._language.combining import *
from tilewright._language.compile_time import *
from tilewright._language.conversions import *
from tilewright._language.debugging import *
from tilewright._language.declarations import *
from tilewright._language.derivatives import *
from tilewright._language.elementwise import *
from tilewright._language.enums import *
from tilewright._language.functions import *
from tilewright._language.indexed import *
from tilewright._language.left_out import *
from tilewright._language.matrix import *
from tilewright._language.memory import *
from tilewright._language.parameters import *
from tilewright._language.parts import *
from tilewright._language.randomness import *
from tilewright._language.reductions import *
from tilewright._language.sorting import *
from tilewright._language.tiles import *
from tilewright._language.values import *
from tilewright._language.views import *

NAMES = [name for name, value in list(vars().items()) if name[0] != "_" and not isinstance(value, _types.ModuleType)]
if not _typing.TYPE_CHECKING:  # a type checker cannot read a computed list, and follows the imports without one
    __all__ = NAMES
