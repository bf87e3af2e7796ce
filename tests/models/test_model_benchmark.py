"""The rows of `tilewright bench model`, with a tiny model."""

import pytest
import torch

from tilewright._bench import model, stock_decoder, timing
from tilewright._bench.contests import WrongResultError

SIZES = {"num_hidden_layers": 2, "hidden_size": 512, "intermediate_size": 256, "vocab_size": 256}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 1}


@pytest.fixture
def rows(monkeypatch):
    for name in "_REST_SECONDS", "_CPU_REST_SECONDS", "_CPU_SAMPLE_SECONDS":
        monkeypatch.setattr(timing, name, 0)
    monkeypatch.setattr(stock_decoder, "_GROUP", 1)
    torch.manual_seed(0)
    return dict(model.rows(model.Setting(SIZES, prompt=14, context=14, steps=2, batches=(1,), backend="eager")))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_row_is_measured_and_the_peer_s_groups_share_their_code(rows, device):
    with torch._dynamo.config.patch(error_on_recompile=True):
        prefill, decode, bound = (measure(device) for measure in rows.values())
    assert 0 < prefill.error < 0.03 and 0 < decode.error < 0.03
    assert prefill.ratio > 0 and decode.ratio > 0 and 0 < bound.ratio < 1


def test_wrong_logits_are_never_timed(rows, monkeypatch):
    monkeypatch.setattr("tilewright.ops.attention", lambda q, *_, **__: torch.zeros_like(q))
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    with pytest.raises(WrongResultError, match="differ from the peer's"):
        rows["prefill of 14 tokens"]("cpu")
