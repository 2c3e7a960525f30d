"""Prints _native.pyi with the ops' functions written anew from the schemas of the kernjit that it imports."""

import argparse
import json
from pathlib import Path

from kernjit._schema import FUNCTIONS, Function, Parameter

MARKER = "# ./dev generate writes the rest of this file from the ops' schemas.\n"
TYPES = {
    "input": "_Tensor",
    "output": "_Tensor",
    "flag": "bool",
    "float": "float",
    "int": "int",
    "ints": "int | Sequence[int]",
    "expression": "Expression",
    "expression_arguments": "Mapping[str, float]",
    "expression_tensors": "Mapping[str, _Tensor]",
}


def type_of(parameter: Parameter, function: Function) -> str:
    if parameter is function.parameters[0] or function.returned == (parameter.name,):
        kind = "_T"
    elif parameter.kind == "word":
        kind = f"Literal{json.dumps(parameter.words)}"
    else:
        kind = TYPES[parameter.kind] + (" | PreparedWeights" if parameter.takes_prepared else "")
        kind += (
            " | _Tensor" if any(one.name == f"row_{parameter.name}" for one in function.parameters) else ""
        )
        kind += ' | Literal["same", "valid"]' if parameter.name == "padding" else ""
    takes_none = parameter.default is None and (parameter.has_default or not parameter.required)
    return f"{kind} | None" if takes_none else kind


def stub_of(function: Function) -> str:
    lines = []
    for parameter in function.parameters:
        if not parameter.positional and "*" not in lines:
            lines.append("*")
        default = f" = {parameter.default!r}" if parameter.has_default else ""
        lines += [f"{keyword}: {type_of(parameter, function)}{default}" for keyword in parameter.keywords]
    required = {parameter.name for parameter in function.parameters if parameter.required}
    results = ["_T" if name in required else "_T | None" for name in function.returned]
    result = results[0] if len(results) == 1 else f"tuple[{', '.join(results)}]"
    parameters = "".join(f"    {line},\n" for line in lines)
    return f"def {function.name}(\n{parameters}) -> {result}: ...\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stub", type=Path, help="the present file, whose part above the marker is kept")
    by_hand = parser.parse_args().stub.read_text().partition(MARKER)[0]
    print(by_hand + MARKER + "".join(map(stub_of, FUNCTIONS.values())), end="")


if __name__ == "__main__":
    main()
