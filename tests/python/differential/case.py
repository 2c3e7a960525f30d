"""One random call: its dice, its tensors inside guard zones, and its checks."""

import math
import random

import torch

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
GUARD_BYTES = 512
POISON = 0xFF  # NaN in all floats but e4m3fnuz, so a read past a view shows in the result


def exact(tensor, absent=0.0):
    return absent if tensor is None else tensor.double()


def _describe(value):
    if not isinstance(value, torch.Tensor):
        return repr(value)
    return f"{value.dtype} {list(value.shape)} strides {value.stride()} at 16n+{value.data_ptr() % 16}"


class Case:
    """The same name, seed and kind of device give the same call."""

    def __init__(self, name, seed, device):
        self.device = device
        self.dice = random.Random(f"{name} {seed}")
        self._values = torch.Generator(device).manual_seed(self.dice.getrandbits(63))
        self._allocations = []
        self._made = []  # by the op of the current call
        # One odd operand takes a whole call off the vector path, so half of the calls have none.
        self._aligned = self.chance(0.5)

    def chance(self, probability):
        return self.dice.random() < probability

    def pick(self, *options):
        return self.dice.choice(options)

    def maybe(self, probability, make):
        return make() if self.chance(probability) else None

    def limit(self, on_host, on_gpu):
        return on_host if self.device == "cpu" else on_gpu

    def size(self, most):
        """From 1 to `most`, with extra weight at and beside the powers of two, where tiles end."""
        most = max(most, 1)
        size = round(most ** math.sqrt(self.dice.random()))
        if self.chance(0.4):
            size = 2 ** round(math.log2(size)) + self.pick(-1, 0, 0, 1)
        return min(max(size, 1), most)

    def normal(self, shape, std=1.0, mean=0.0):
        return torch.randn(shape, generator=self._values, device=self.device) * std + mean

    def any_order(self, axes):
        return self.dice.sample(range(axes), axes)

    def rows_order(self, rank):
        """The last axis stays the fastest."""
        return [*self.any_order(rank - 1), rank - 1] if self.chance(0.4) else list(range(rank))

    def empty(self, shape, dtype, order=None, gaps=(), aligned=False):
        """A poisoned view. `order` lists the axes from the slowest; those in `gaps` may be padded."""
        step = 16 if aligned or self._aligned else 1
        strides, span = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            if axis in gaps and self.chance(0.4):
                span += step * self.dice.randint(1, 5)
            strides[axis] = span
            span *= max(shape[axis], 1)
        offset = GUARD_BYTES // dtype.itemsize + step * self.pick(0, 0, 1, 2, 3, 4, 8)
        size = (offset + span) * dtype.itemsize + GUARD_BYTES
        memory = torch.full((size,), POISON, dtype=torch.uint8, device=self.device)
        self._allocations.append(memory)
        return memory.view(dtype).as_strided(shape, strides, offset)

    def placed(self, values, dtype, order=None, gaps=()):
        return self.empty(values.shape, dtype, order, gaps).copy_(values)

    def empty_rows(self, shape, dtype):
        return self.empty(shape, dtype, self.rows_order(len(shape)), range(len(shape) - 1))

    def rows(self, values, dtype):
        """With any strides but the last."""
        return self.empty_rows(values.shape, dtype).copy_(values)

    def anyhow(self, values, dtype):
        return self.placed(values, dtype, self.any_order(values.dim()), range(values.dim()))

    def broadcast_shape(self, shape, kept=1):
        """One that broadcasts to `shape`, with its last `kept` axes whole."""
        outer = [self.pick(1, extent) for extent in shape[: len(shape) - kept]]
        return (*outer[self.dice.randint(0, len(outer)) :], *shape[len(outer) :])

    def call(self, op, *args, outputs=(), **options):
        """Runs the op, which may write only what it allocates and the options named in `outputs`."""
        given = [*enumerate(args), *options.items()]
        print(
            op.__name__,
            *(f"{key}: {_describe(value)}" for key, value in given if value is not None),
            sep="\n  ",
        )
        before = {memory.data_ptr(): memory.clone() for memory in self._allocations}
        self._made = []
        result = op(*args, **options)
        written = [*self._made, *(options[name] for name in outputs if options[name] is not None)]
        for memory in self._allocations:
            changed = memory != before.get(memory.data_ptr(), POISON)
            for view in written:
                if view.untyped_storage().data_ptr() == memory.data_ptr():
                    width = view.element_size()
                    strides = [stride * width for stride in view.stride()]
                    changed.as_strided(
                        (*view.shape, width), (*strides, 1), view.storage_offset() * width
                    ).zero_()
            assert not changed.any(), (
                f"bytes {changed.nonzero()[:8, 0].tolist()} of {len(memory)} are no output's"
            )
        return result

    def allocate(self, like, shape, dtype=None):
        """Stands in for the framework's allocator, so that a workspace has garbage and guard zones too."""
        self._made.append(self.empty(shape, getattr(torch, dtype) if dtype else like.dtype, aligned=True))
        return self._made[-1]

    def check(self, name, got, wanted, slack):
        """Each element is within `slack` and the rounding to its dtype. Infinities and NaNs must match."""
        if got is None:
            return
        assert got.shape == wanted.shape, name
        allowed = slack
        if got.is_floating_point():
            limits = torch.finfo(got.dtype)
            # finfo's eps is wrong for e4m3fnuz in some versions of PyTorch.
            eps = 0.125 if got.element_size() == 1 else limits.eps
            allowed = slack + 0.51 * eps * (wanted.abs() + slack).clamp(min=limits.smallest_normal)
        got = got.double()
        same = (got == wanted) | (got.isnan() & wanted.isnan())
        wrong = ~(same | (wanted.isfinite() & ((got - wanted).abs() <= allowed)))
        if wrong.any():
            at = tuple(wrong.nonzero()[0].tolist())
            bound = torch.as_tensor(allowed).expand(got.shape)[at]
            raise AssertionError(
                f"{name}: {wrong.sum()} of {got.numel()} are wrong; at {at} it is {got[at]}, "
                f"and not {wanted[at]} ± {bound}"
            )
