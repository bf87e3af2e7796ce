"""Hugging Face Transformers."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

from tilewright.integrations._layers import check_model, replacement_for

__all__ = ["accelerate"]


@dataclass(frozen=True)
class Report:
    """What `accelerate` did. Printing it gives a summary."""

    #: For each module's name, the operators that it now runs on.
    replaced: dict[str, str]
    #: For each module that it might have replaced, the reason that it did not.
    skipped: dict[str, str]

    def __str__(self) -> str:
        lines = [f"{count} modules run on {what}" for what, count in Counter(self.replaced.values()).items()]
        return "\n".join(lines + [f"{count} were left: {why}" for why, count in Counter(self.skipped.values()).items()])


def accelerate(model: Any) -> Report:
    """Makes a Llama, Mistral, Qwen2 or Qwen3 model run on `tilewright.ops`, in place, and says what it replaced.

    The modules and their parameters stay, and only their `forward` changes, so `generate`, `state_dict`, training,
    hooks and `torch.compile` work as before. Calling it again changes nothing. Another kind of model is a `ValueError`.
    """
    check_model(model)
    model.set_attn_implementation("sdpa")  # for the form of its masks
    report = Report({}, {})
    for name, module in model.named_modules():
        if not (replacement := replacement_for(module)):
            continue
        forward, operators = replacement
        present = vars(module).get("forward")
        if present is None or getattr(present, "func", None) is forward:
            # Unlike a bound method or a closure, this survives `deepcopy` and `pickle`.
            module.forward = partial(forward, module)
            report.replaced[name] = operators
        else:
            report.skipped[name] = "something else has replaced their forward, such as a device map"
    return report
