import pytest
import torch

import tilewright as tw


@pytest.fixture
def device(target):
    """Launches go to `target` during the test, and this is where its tensors belong."""
    torch.manual_seed(0)
    with tw.target(target):
        yield "cuda" if target == "sm_90" else "cpu"
