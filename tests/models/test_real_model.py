"""A real small model, from the Hugging Face hub."""

import pytest
import torch
import transformers
from typer.testing import CliRunner

from tilewright._cli.commands import app
from tilewright.integrations.transformers import accelerate

NAME, PROMPT = "HuggingFaceTB/SmolLM2-135M-Instruct", "Write a long story about a lighthouse keeper."


def test_greedy_text_is_the_stock_model_s():
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    messages = [{"role": "user", "content": PROMPT}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")

    def generated():
        return model.generate(**inputs, max_new_tokens=64, do_sample=False)[0, inputs["input_ids"].shape[1] :].tolist()

    expected = generated()
    accelerate(model)
    assert len(expected) == 64 and generated() == expected
    result = CliRunner().invoke(app, ["generate", NAME, PROMPT, "--max-new-tokens=64", "--device=cpu"])
    assert result.stdout == tokenizer.decode(expected) + "\n"
    assert "63 more at" in result.stderr


def test_sampled_text_follows_its_seed():
    def text(seed):
        options = "--max-new-tokens=4", "--device=cpu", "--temperature=3", "--top-k=40", "--top-p=0.9", f"--seed={seed}"
        result = CliRunner().invoke(app, ["generate", NAME, "Once", "--no-chat", *options])
        assert result.exit_code == 0, result.output
        return result.stdout

    assert text(1) == text(1) != text(2)


@pytest.mark.parametrize("option", ["--temperature=-1", "--temperature=nan", "--top-k=0", "--top-p=1.5", "--seed=-1"])
def test_a_bad_option_is_refused_before_anything_is_loaded(tmp_path, option):
    result = CliRunner().invoke(app, ["generate", str(tmp_path), "Hello", option])
    assert result.exit_code == 2 and option.partition("=")[0] in result.stderr


@pytest.mark.parametrize(("config", "message"), [(None, "cannot load"), ('{"model_type": "gpt2"}', "only llama")])
def test_a_folder_that_holds_no_such_model_is_refused(tmp_path, config, message):
    if config:
        (tmp_path / "config.json").write_text(config)
    result = CliRunner().invoke(app, ["generate", str(tmp_path), "Hello"])
    assert result.exit_code == 2 and message in result.stderr
