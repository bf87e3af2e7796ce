"""Accelerated models and the decoder, against Transformers' own."""

import copy
import pickle
from functools import partial

import pytest
import torch
import transformers

from tilewright import ops
from tilewright.integrations._decoder import Decoder
from tilewright.integrations.transformers import accelerate

SIZES = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 80, "num_hidden_layers": 2, "head_dim": 16}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2, "eos_token_id": None}
OPTIONS = {
    "llama": {"mlp_bias": True, "attention_bias": True, "rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    "mistral": {"sliding_window": 5},
    "qwen2": {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    "qwen3": {"tie_word_embeddings": True},
}
each_family = pytest.mark.parametrize("family", OPTIONS)
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
CLOSE = {"atol": 2e-4, "rtol": 2e-4}


def models(family, device="cpu", **changes):
    """A stock model, an accelerated copy, and two prompts."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(SIZES | OPTIONS[family] | changes))
    stock = transformers.AutoModelForCausalLM.from_config(config).to(device).eval()
    for vector in (x for x in stock.parameters() if x.ndim == 1):
        torch.nn.init.normal_(vector, 0.5, 0.3)
    accelerate(fast := copy.deepcopy(stock))
    return stock, fast, torch.randint(96, (2, 9), device=device)


@each_device
@each_family
def test_a_padded_batch_trains_alike(family, device):
    *both, tokens = models(family, device)
    mask = torch.ones_like(tokens)
    mask[0, 6:] = 0
    losses = [model.train()(tokens, mask, labels=tokens.masked_fill(mask == 0, -100)).loss for model in both]
    found = [[loss, *torch.autograd.grad(loss, model.parameters())] for loss, model in zip(losses, both, strict=True)]
    torch.testing.assert_close(*found, **CLOSE)


@each_family
@pytest.mark.parametrize(("padding", "cache"), [(0, "dynamic"), (3, "dynamic"), (0, "static")])
def test_generate_gives_the_same_logits(family, padding, cache):
    *both, tokens = models(family)
    mask = torch.ones_like(tokens)
    mask[0, :padding] = 0
    options = {"max_new_tokens": 4, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    found = [model.generate(tokens, attention_mask=mask, cache_implementation=cache, **options) for model in both]
    torch.testing.assert_close(*(each.logits for each in found), **CLOSE)


@each_device
@each_family
def test_the_decoder_gives_the_same_tokens_twice(family, device):
    stock, other, tokens = models(family, device)
    expected = stock.generate(tokens, max_new_tokens=8, do_sample=False)[:, 9:].T.tolist()
    decoder = Decoder(other, 2, 17)
    assert [list(decoder.generate(tokens)) for _ in range(2)] == [expected] * 2


@each_device
def test_each_step_draws_afresh_and_a_seed_repeats_them(device):
    """With equal logits, the tokens are the random numbers themselves."""
    _, model, tokens = models("mistral", device)
    torch.nn.init.zeros_(model.lm_head.weight)
    decoder = Decoder(model, 2, 17, partial(ops.sample, top_p=0.9))

    def drawn(seed):
        torch.manual_seed(seed)
        return list(map(tuple, decoder.generate(tokens)))

    assert len(set(first := drawn(1))) == 8 and drawn(2) != first and drawn(1) == first
    torch.nn.init.constant_(model.lm_head.weight, torch.nan)
    with pytest.raises(FloatingPointError, match="logits are not numbers"):
        drawn(1)


def test_a_mask_of_floats_is_added():
    *both, tokens = models("llama")
    mask = torch.randn(2, 1, 9, 9).masked_fill(torch.ones(9, 9).triu(1) > 0, torch.finfo().min)
    torch.testing.assert_close(*(model(tokens, mask).logits for model in both), **CLOSE)


def test_it_reports_what_it_did_and_leaves_the_weights(tmp_path):
    stock, fast, tokens = models("qwen3")
    fast.lm_head.forward = stock.lm_head.forward
    report = accelerate(fast)
    assert report.replaced["model.layers.1.self_attn.q_norm"] == "rms_norm" and list(report.skipped) == ["lm_head"]
    assert "14 modules run on linear\n" in str(report)
    torch.testing.assert_close(fast.state_dict(), stock.state_dict(), atol=0, rtol=0)
    for duplicate in copy.deepcopy(fast.model), pickle.loads(pickle.dumps(fast.model)):
        torch.nn.init.zeros_(duplicate.norm.weight)
        with torch.profiler.profile() as profile:
            assert not duplicate(tokens).last_hidden_state.any()
        assert "tilewright::attention" in {event.name for event in profile.events()}


def test_a_hook_on_a_fused_layer_still_runs():
    *both, tokens = models("mistral")
    for model in both:
        model.model.layers[0].mlp.up_proj.register_forward_hook(lambda module, inputs, out: 2 * out)
    torch.testing.assert_close(*(model(tokens).logits for model in both), **CLOSE)


def test_it_compiles_whole():
    stock, fast, tokens = models("qwen3", num_hidden_layers=1)
    compiled = torch.compile(fast, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(tokens, use_cache=False).logits, stock(tokens).logits, **CLOSE)


def test_other_models_are_refused():
    with pytest.raises(ValueError, match="'gpt2', and only llama"):
        accelerate(transformers.GPT2Model(transformers.GPT2Config(n_layer=1, n_embd=12, vocab_size=8)))
    with pytest.raises(TypeError, match="`model` must be a model of Transformers"):
        accelerate(torch.nn.Linear(1, 1))
