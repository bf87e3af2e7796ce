"""Writes reference.md from the signatures and docstrings of the public names. `make docs` runs it."""

import dataclasses
import enum
import inspect
import re
from importlib import import_module
from pathlib import Path

import tilewright as tw

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """\
# Reference

Every public name, after `import tilewright as tw`. [The kernel language](language.md) has the rules that all ops
share. `make docs` generates this page from the docstrings, so edit those.
"""
#: The modules whose public names make up each topic.
TOPICS = {
    "Kernels and launches": [
        "_runtime.kernel",
        "_runtime.compiled",
        "_runtime.hints",
        "_runtime.targets",
        "_runtime.timeout",
    ],
    "Devices and allocation": ["_runtime.host", "_runtime.descriptions"],
    "Annotations": ["_language.declarations", "_language.parameters"],
    "Tiles and arrays": ["_language.values", "_language.views"],
    "Dtypes and options": ["_ir.dtypes", "_language.enums"],
    "The grid and memory": ["_language.memory", "_language.indexed"],
    "Atomics": ["_language.atomics"],
    "Making and shaping tiles": ["_language.tiles", "_language.parts"],
    "Conversions": ["_language.conversions"],
    "Operators": ["_language.elementwise"],
    "Mathematical functions": ["_language.functions", "_language.derivatives", "_language.assembly"],
    "Matrix products": ["_language.matrix"],
    "Reductions, scans and sorts": ["_language.reductions", "_language.combining", "_language.sorting"],
    "Random numbers": ["_language.randomness"],
    "Compile time": ["_language.compile_time"],
    "Debugging": ["_language.debugging"],
    "Errors": ["_errors"],
    "Tuning": ["_tuning.autotune", "_tuning.guard", "tune"],
    "Explaining": ["_explain.explanation", "_explain.collectives"],
    "Running cuTile programs": ["compat"],
    "JAX": ["jax"],
    "Left out": ["_language.left_out", "compilation"],
}
#: Classes that users get from a call, and cannot import.
RETURNED = {
    "_runtime.compiled": ["CompiledKernel", "Resources", "Remark"],
    "_runtime.host": ["Device"],
    "_explain.explanation": ["Explanation"],
    "_language.values": ["ArrayList"],
    "_tuning.autotune": ["TunedKernel", "Choice", "Trial"],
}
#: Only Tilewright makes these, so their constructors are not shown.
NOT_CONSTRUCTED = {"Tile", "Array", "TiledView", "RawArrayMemory", "DType", "Measurement", "TuningResult"}
#: Their docstrings name the members that are public.
OPAQUE = {"DType", "ArrayList"}


def documentation(name, value, owner):
    """The docstring, or for an alias the `#:` comment that stands in for one."""
    text = value.__doc__ if inspect.isclass(value) or inspect.isroutine(value) or type(value) is property else None
    # A dataclass with no docstring gets its signature as one.
    if text and not text.startswith(f"{name}("):
        return inspect.cleandoc(text)
    return comment(name, owner) or f"UNDOCUMENTED: {owner.__name__}.{name}"


def comment(name, owner):
    found = re.search(rf"((?:^ *#: .*\n)+) *{name}\b", inspect.getsource(owner), re.MULTILINE)
    return " ".join(re.findall(r"#: (.*)", found[1])) if found else ""


def signature(name, function):
    """Without annotations, which name private aliases."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return name + re.sub(r"<(\w+\.\w+): .*?>", r"\1", str(inspect.Signature(parameters)))


def members(cls):
    if issubclass(cls, enum.Enum):
        return ["Members: " + ", ".join(f"`{member.name}`" for member in cls) + "."]
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    lines = [(f".{field.name}", comment(field.name, cls)) for field in fields if field.name[0] != "_"]
    for name, member in vars(cls).items():
        value = getattr(cls, name)
        if name == "__getitem__":
            lines.append((f"[{list(inspect.signature(value).parameters)[1]}]", documentation(name, value, cls)))
        elif name[0] != "_" and (type(member) is property or inspect.isfunction(value)):
            lines.append((f".{signature(name, value) if callable(value) else name}", documentation(name, value, cls)))
    items = [f"- `{label}`" + (f": {' '.join(text.split())}" if text else "") for label, text in lines]
    return ["\n".join(items)] if items else []


def entry(title, name, module):
    value = getattr(module, name)
    parts = [f"### `{title}`"]
    if inspect.isfunction(value):
        parts.append(f"`{signature(name, value)}`")
    elif inspect.isclass(value) and issubclass(value, Exception):
        parts.append(f"Derives from `{value.__base__.__name__}`.")
    elif inspect.isclass(value) and title.startswith("tw.") and name not in NOT_CONSTRUCTED:
        parts += [] if issubclass(value, enum.Enum) else [f"`{signature(name, value.__init__)}`"]
    parts.append(documentation(name, value, module))
    if inspect.isclass(value) and name not in OPAQUE:
        parts += members(value)
    if value is tw.DType:
        parts.append(" ".join(f"`tw.{each}`" for each, dtype in vars(module).items() if type(dtype) is tw.DType))
    return parts


def public_names(path):
    """Each name as users write it, and as its module has it, in the order of the source."""
    module = import_module(f"tilewright.{path}")
    own = getattr(module, "__all__", None) or [
        name for name in tw.__all__ if getattr(getattr(tw, name), "__module__", None) == module.__name__
    ]
    prefix = "tw." if path[0] == "_" else f"tw.{path}."
    names = {prefix + name: name for name in vars(module) if name in own}
    return module, names | {name: name for name in RETURNED.get(path, ())}


def link(text, heading):
    return f"[{text}](#{re.sub(r'[^a-z0-9_ ]', '', heading.lower()).replace(' ', '-')})"


def page():
    index, body = ["| Topic | Names |", "|---|---|"], []
    for topic, paths in TOPICS.items():
        body.append(f"## {topic}")
        links = []
        for module, names in map(public_names, paths):
            if topic == "Left out":
                body += [inspect.cleandoc(module.__doc__), " ".join(f"`{title}`" for title in names)]
                continue
            if module.__name__ == "tilewright.jax":
                body.append("These need `import tilewright.jax`.")
            for title, name in names.items():
                if type(getattr(module, name)) is not tw.DType:
                    links.append(link(name, title))
                    body += entry(title, name, module)
        index.append(f"| {link(topic, topic)} | {' '.join(links)} |")
    return "\n\n".join([INTRODUCTION.rstrip(), "\n".join(index), *body]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
