"""Takes barriers out of branches, for drivers that run on a CPU.

PoCL copies all the code that follows a conditional barrier, so each one doubles its time to build. Here a branch that
is not taken jumps from each of its barriers to the next. A block's threads agree on conditions, so they still meet.
"""

import itertools
import re
from dataclasses import dataclass

_BRANCH = re.compile(r"if \((!?\w+)\) \{")
_BARRIERS = ("sync_threads(", "sync_warp(")


@dataclass
class _Block:
    #: The index of its first line.
    head: int
    #: Empty unless it is a branch.
    condition: str
    #: Where its last jump goes.
    label: str = ""


def hoist_barriers(statements: str) -> str:
    """Those within a loop stay within it."""
    lines, blocks, closed = list[str](), list[_Block](), _Block(0, "")
    labels = (f"skip{number}" for number in itertools.count())

    def jump(branch: _Block) -> str:
        branch.label = next(labels)
        return f"{_if(f'!{branch.condition}')} goto {branch.label};"

    for line in statements.splitlines():
        code, indent = line.partition("//")[0].strip(), " " * (len(line) - len(line.lstrip()))
        if code.endswith("{"):
            condition = found[1] if (found := _BRANCH.fullmatch(code)) else ""
            if code == "else {" and lines[-1].strip() == "}" and closed.condition:
                condition = f"!{closed.condition}"
            blocks.append(_Block(len(lines), condition))
            line = f"{indent}{_if(condition)} {{" if condition else line
        elif code == "}" and (closed := blocks.pop()).label:
            lines.append(f"{indent}  {closed.label}:;")
        elif code.startswith(_BARRIERS):
            branches = list(itertools.takewhile(lambda block: block.condition, reversed(blocks)))[::-1]
            for branch in (each for each in branches if not each.label):
                lines[branch.head] = lines[branch.head].partition("if")[0] + f"{{ {jump(branch)}"
            lines += [f"{indent}{branch.label}:;" for branch in branches]
            line = "\n".join([line, *(indent + jump(branch) for branch in branches)])
        lines.append(line)
    return "\n".join(lines)


def _if(condition: str) -> str:
    """The second term is always 0. Where PoCL knows that all threads reach a loop, it adds barriers of its own."""
    return f"if ({condition.replace('!!', '')} | thread >> 30)"
