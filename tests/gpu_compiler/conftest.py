import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[1] / "examples"))
#: These are about the CPU too.
ON_EVERY_TARGET = ("test_each_example_checks_itself", "test_dtypes", "test_operands_and_results_in_either_order")


def pytest_collection_modifyitems(config, items):
    """Beside a target of the GPU compiler, those that do not use it would mostly repeat the conformance suite."""
    others = {name for name in config.getoption("targets").split(",") if name.startswith(("interpreter", "cpu"))}
    if others == set(config.getoption("targets").split(",")):
        return

    def is_repeat(item):
        target = item.callspec.params.get("target") if hasattr(item, "callspec") else None
        is_wanted = target != "interpreter" and item.originalname in ON_EVERY_TARGET
        return HERE in item.path.parents and target in others and not is_wanted

    config.hook.pytest_deselected(items=list(filter(is_repeat, items)))
    items[:] = [item for item in items if not is_repeat(item)]
