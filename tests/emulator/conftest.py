import pytest
from handwritten import build_for_card, emulate, run_on_card


def _emulate_and_build(code, *arrays, **options):
    """Also builds for the card, so that a test which NVRTC would reject fails where there is no GPU."""
    assert build_for_card(emulate(code, *arrays, **options)).binary


@pytest.fixture(params=["emulator", pytest.param("card", marks=pytest.mark.gpu)])
def execute(request):
    """Runs hand-written C++. The same assertions hold on both, which is what makes the emulator credible."""
    return run_on_card if request.param == "card" else _emulate_and_build
