"""The ops' schemas as Python data, for the front ends and tests that follow from them."""

from typing import Any, Literal, NamedTuple

from kernjit import _native

Kind = Literal[
    "input",
    "output",
    "flag",
    "float",
    "int",
    "ints",
    "word",
    "expression",
    "expression_arguments",
    "expression_tensors",
]


class Parameter(NamedTuple):
    name: str
    alias: str  # a second keyword, or empty
    kind: Kind
    positional: bool
    required: bool  # in C. Python makes a required output that is left out.
    has_default: bool
    default: Any
    length: int  # of "ints"
    words: tuple[str, ...]
    dtypes: tuple[str, ...]  # as PyTorch and NumPy spell them
    in_place_on: tuple[str, ...]  # the inputs that this output may be
    takes_prepared: bool

    @property
    def keywords(self) -> tuple[str, ...]:
        return (self.name, self.alias) if self.alias else (self.name,)


class Function(NamedTuple):
    name: str
    parameters: tuple[Parameter, ...]  # the positional ones first
    returned: tuple[str, ...]


FUNCTIONS: dict[str, Function] = {
    fields["name"]: Function(
        fields["name"], tuple(Parameter(**one) for one in fields["parameters"]), fields["returned"]
    )
    for fields in _native.schemas
}
