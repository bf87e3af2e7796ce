"""`tilewright generate`."""

import math
import time
from enum import StrEnum
from functools import partial
from importlib.util import find_spec
from typing import Annotated, Any

import typer

from tilewright._cli.bench import Device
from tilewright._cli.exits import give_up


class Dtype(StrEnum):
    bfloat16 = "bfloat16"
    float16 = "float16"
    float32 = "float32"


def generate(
    model: Annotated[str, typer.Argument(help="A name on the Hugging Face hub, or a folder.")],
    prompt: str,
    max_new_tokens: Annotated[int, typer.Option(min=1)] = 256,
    chat: Annotated[bool, typer.Option(help="Put the prompt in the model's chat template, if it has one.")] = True,
    device: Annotated[Device | None, typer.Option(show_default="cuda if PyTorch finds a GPU")] = None,
    dtype: Annotated[Dtype | None, typer.Option(show_default="bfloat16 on a GPU, float32 on the CPU")] = None,
    temperature: Annotated[float | None, typer.Option(min=0, help="Sample, from the logits divided by this.")] = None,
    top_k: Annotated[int | None, typer.Option(min=1, max=4096, help="Sample, from this many likeliest tokens.")] = None,
    top_p: Annotated[
        float | None, typer.Option(min=0, max=1, help="Sample, from the likeliest with this share.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, max=2**63 - 1, help="Makes sampling repeatable.")] = None,
) -> None:
    """Stream text from a Llama, Mistral or Qwen model, and report its speed. By default each token is the likeliest."""
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    sampling: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if any(map(math.isnan, sampling.values())):
        give_up("--temperature and --top-p must be numbers, not nan")
    if not (find_spec("torch") and find_spec("transformers")):
        give_up("generate needs PyTorch and Transformers: add Tilewright's extra `transformers`, and for a GPU `cuda`")
    import torch

    from tilewright import ops
    from tilewright.integrations._decoder import Decoder, greedy

    if device == Device.cuda and not torch.cuda.is_available():
        give_up(f"--device is cuda, and PyTorch {torch.__version__} finds no GPU")
    place = str(device or (Device.cuda if torch.cuda.is_available() else Device.cpu))
    tokenizer, loaded = _load(model, str(dtype or (Dtype.bfloat16 if place == Device.cuda else Dtype.float32)))
    tokens = _encoded(tokenizer, prompt, chat)
    if (room := loaded.config.max_position_embeddings - len(tokens)) < 1:
        give_up(f"the prompt has {len(tokens)} tokens, and the model takes {loaded.config.max_position_embeddings}")
    if seed is not None:  # `sample` draws from PyTorch's generator, which moves on at each replay of a graph
        torch.manual_seed(seed)
    choose = partial(ops.sample, **sampling) if sampling else greedy
    decoder = Decoder(loaded.to(place), 1, len(tokens) + min(max_new_tokens, room), choose)
    try:
        _stream(decoder, torch.tensor([tokens], device=place), tokenizer)
    except FloatingPointError as error:
        give_up(f"{error}: try another --dtype")


def _load(name: str, dtype: str) -> tuple[Any, Any]:
    import transformers

    from tilewright.integrations._layers import check_config

    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        check_config(config)
        if getattr(config, "quantization_config", None):
            raise ValueError("its weights are quantised")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        return tokenizer, transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype, trust_remote_code=False)
    except (OSError, ValueError) as error:
        give_up(f"cannot load {name}: {error}")


def _encoded(tokenizer: Any, prompt: str, chat: bool) -> list[int]:
    if chat and tokenizer.chat_template:
        found = tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True)
    else:
        found = tokenizer(prompt)
    return list(found["input_ids"]) or give_up("the prompt is empty")


def _stream(decoder: Any, prompts: Any, tokenizer: Any) -> None:
    import torch
    from transformers import TextStreamer

    ends = decoder.model.generation_config.eos_token_id
    ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
    streamer, times = TextStreamer(tokenizer, skip_special_tokens=True), [time.perf_counter()]
    for (token,) in decoder.generate(prompts):
        times.append(time.perf_counter())
        if token in ends:
            break
        streamer.put(torch.tensor([token]))
    streamer.end()
    report = f"{prompts.shape[1]} tokens of prompt and the first new one in {times[1] - times[0]:.2f} s, with compiling"
    if more := len(times) - 2:
        report += f"; {more} more at {more / (times[-1] - times[1]):.1f} tokens per second"
    typer.echo(report, err=True)
