"""Continues a prompt with a Llama, Qwen3 or Qwen3-MoE model. Under torchrun, it is tensor-parallel."""

import argparse
import os
import sys
import time

import torch
import torch.distributed
from transformers import AutoTokenizer, TextStreamer

import kernjit
from checkpoint import Checkpoint, Shard, Unsupported, open_files
from engine import Engine, Request
from model import PAGE_SIZE, Model

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--prompt", required=True)
    parser.add_argument(
        "--chat", action="store_true", help="the prompt is a user's message, for the chat template"
    )
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--dtype", choices=DTYPES, help="default: the config's")
    parser.add_argument("--temperature", type=float, default=0.0, help="default: 0, which is greedy")
    parser.add_argument("--top-k", type=int, default=0)
    parser.add_argument("--top-p", type=float, default=1.0)
    parser.add_argument("--min-p", type=float, default=0.0)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if (
        options.max_tokens < 1
        or options.temperature < 0
        or not (0 <= options.top_p <= 1 and 0 <= options.min_p <= 1)
    ):
        parser.error(
            "--max-tokens must be positive, --temperature not negative, and --top-p and --min-p from 0 to 1"
        )
    return options


def join_ranks() -> tuple[torch.device, Shard]:
    shard = Shard(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if shard.count > 1:
        torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device, shard


def generate(options: argparse.Namespace, device: torch.device, shard: Shard) -> None:
    checkpoint = Checkpoint(*open_files(options.model), DTYPES.get(options.dtype), device, shard)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    text = options.prompt
    if options.chat:
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], tokenize=False, add_generation_prompt=True
        )
    prompt = tokenizer(text, add_special_tokens=not options.chat).input_ids
    length = len(prompt) + options.max_tokens
    engine = Engine(Model(checkpoint, pages=-(-length // PAGE_SIZE), max_length=length))
    ends = checkpoint.config.eos_token_id
    stop_tokens = (tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends]))
    settings = {name: getattr(options, name) for name in ("temperature", "top_k", "top_p", "min_p")}
    engine.add(
        Request(prompt, options.max_tokens, seed=options.seed % 2**31, stop_tokens=stop_tokens, **settings)
    )

    printer = TextStreamer(tokenizer, skip_special_tokens=True)
    times = [time.perf_counter()]
    for _, token in engine.stream():
        times.append(time.perf_counter())
        if shard.rank == 0:
            printer.put(torch.tensor([token]))
    if shard.rank != 0:
        return
    printer.end()
    steady = times[2:]  # the second step captures the graph
    rate = f", then {(len(steady) - 1) / (steady[-1] - steady[0]):.1f} tokens a second" if steady[1:] else ""
    compiles = kernjit.counters()["compiles"]
    print(f"first token in {times[1] - times[0]:.2f} s{rate}; {compiles} kernels compiled", file=sys.stderr)


def main() -> None:
    options = parse()
    device, shard = join_ranks()
    try:
        generate(options, device, shard)
    except (Unsupported, kernjit.Error, OSError, ValueError) as error:
        sys.exit(f"{options.model}: {error}")
    finally:
        if shard.count > 1:
            torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
