"""python -m kernjit.torch trace: a model's workload from its config, with no weights and no GPU."""

import argparse
import re
import sys
from pathlib import Path

import torch

import kernjit
from kernjit.torch._trace.configs import parse_dtype
from kernjit.torch._trace.folder import trace_folder
from kernjit.torch._trace.runs import Limits
from kernjit.torch._trace.tracer import Tracer
from kernjit.torch._trace.workload import Workload

_MAX_COUNT = 2**24
_MAX_IMAGE_SIDE = 65536


def _count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= _MAX_COUNT):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {_MAX_COUNT}")
    return int(text)


def _image_size(text: str) -> tuple[int, int]:
    sides = [int(side) for side in text.lower().split("x")] if re.fullmatch(r"\d+([xX]\d+)?", text) else [0]
    if not 1 <= min(sides) <= max(sides) <= _MAX_IMAGE_SIDE:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a size such as 1024 or 1344x768, up to {_MAX_IMAGE_SIDE}"
        )
    return sides[0], sides[-1]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m kernjit.torch")
    summary = "Write the workload of a patched transformers or diffusers model, for `kernjit warm`"
    trace = parser.add_subparsers(required=True, dest="command").add_parser(
        "trace", help=summary, description=summary
    )
    add = trace.add_argument
    add(
        "models",
        nargs="+",
        type=Path,
        metavar="MODEL",
        help="a config.json, or a model's or a pipeline's folder",
    )
    add(
        "--target",
        nargs="+",
        action="extend",
        help="such as sm_90, gfx942 or host; default: this machine's GPU",
    )
    add("-o", "--output", type=Path, help="the workload file; default: standard output")
    add("--dtype", help="the model's dtype, in place of its config's")
    add("--max-tokens", type=_count, help="the most in one forward pass; default: any number")
    add("--image-size", type=_image_size, help="the largest image, as 1024 or 1344x768; default: any")
    add(
        "--max-images",
        type=_count,
        default=Limits.max_images,
        help="in a batch, with --image-size; default: 32",
    )
    add(
        "--layout",
        type=str.lower,
        choices=("nchw", "nhwc"),
        help="of the convolutions' weights; default: both",
    )
    return parser


def _trace(options: argparse.Namespace) -> None:
    # Otherwise an image built on a machine without a GPU would quietly get the CPU's workload.
    if not options.target and not torch.cuda.is_available():
        raise kernjit.InvalidArgument(
            "there is no GPU here to take the arch from; give --target, such as sm_90, gfx942 or host"
        )
    if options.output and not options.output.expanduser().parent.is_dir():
        raise kernjit.InvalidArgument(f"{options.output}: its folder does not exist")
    targets = ",".join(options.target).split(",") if options.target else [None]
    limits = Limits(options.max_tokens, options.image_size, options.max_images)
    dtype = None if options.dtype is None else parse_dtype(options.dtype)
    workload = Workload()
    for tracer in [Tracer(target) for target in targets]:
        for model in options.models:
            workload += trace_folder(tracer, model.expanduser(), limits, dtype, options.layout)
    for note in workload.notes:
        print(f"note: {note}", file=sys.stderr)
    if options.output is None:
        sys.stdout.write(str(workload))
    else:
        workload.save(options.output)
        print(f"{len(workload.problems)} problems in {options.output}")


def main(words: list[str] | None = None) -> int:
    """2 for bad input and 1 for a failure, as the kernjit command has it."""
    try:
        _trace(_parser().parse_args(words))
    except (kernjit.Error, OSError) as error:
        print(f"kernjit.torch: {error}", file=sys.stderr)
        return 2 if isinstance(error, kernjit.InvalidArgument) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
