"""Turns StableHLO's tests into programs whose inputs are parameters, so that folding constants cannot pass them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import ml_dtypes
import numpy as np

GROUPS = {"jax": "testdata", "spec": "tests/interpret", "math": "tests/math"}
TYPE = r"tensor<(?:complex<\w+>|[^<>]|complex)*?(?:complex<\w+>)?>"
DENSE = rf"dense<([^<>]*)>\s*:\s*({TYPE})"
NAME = r"%[\w#]+"
#: What tests the reference interpreter and its checks, in place of an op.
OF_THE_INTERPRETER = re.compile(r"interpreter\.|min_ulp_difference|expect_serialized|not stablehlo-translate")


@dataclass
class Check:
    expected: np.ndarray
    ulps: int = 0
    tolerance: float = 0.0


@dataclass
class Case:
    name: str
    text: str = ""
    arguments: list[np.ndarray] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)


def dtype_of(element: str) -> np.dtype:
    if named := {"i1": "bool", "complex<f32>": "complex64", "complex<f64>": "complex128"}.get(element):
        return np.dtype(named)
    name = re.sub(r"^s?i", "int", re.sub(r"^ui", "uint", element))
    name = re.sub(r"^(b?)f", r"\1float", name.replace("E", "_e").lower())
    return np.dtype(getattr(ml_dtypes, name, name))


def is_float(dtype: np.dtype) -> bool:
    return "float" in dtype.name or dtype.kind == "c"


def array(literal: str, tensor: str) -> np.ndarray:
    sizes, element = re.findall(r"tensor<((?:\d+x)*)(.*)>", tensor)[0]
    shape, dtype = [int(size) for size in sizes.split("x")[:-1]], dtype_of(element)
    part = np.zeros(0, dtype).real.dtype if dtype.kind == "c" else dtype

    def number(word: str) -> np.ndarray:
        if word.startswith("0x"):
            return np.array([int(word, 16)], f"u{part.itemsize}").view(part)
        if is_float(part):
            return np.array([float(word)]).astype(part)
        return np.array([int({"true": "1", "false": "0"}.get(word, word)) % 2**64], np.uint64).astype(part)

    if literal.startswith('"'):
        values = np.frombuffer(bytes.fromhex(literal[3:-1]), np.uint8)
        if dtype.kind == "b" and values.size != np.prod(shape):
            values = np.unpackbits(values, bitorder="little")[: int(np.prod(shape))]
    else:
        values = np.concatenate([np.zeros(0, part), *map(number, re.findall(r"[\w.+-]+", literal))])
    values = values.view(dtype)
    return np.full(shape, values[0], dtype) if values.size == 1 else values.reshape(shape)


def functions(text: str) -> dict[str, str]:
    """Each function's text, by its name. One ends at the first brace that is indented as its start is."""
    found = re.finditer(r"(?ms)^( *)func\.func [^@\n]*@([^(]+).*?^\1\}", text)
    return {match[2]: match[0] for match in found}


def constants(function: str) -> list[tuple[str, str]]:
    """The literal and type of each result of a function that only returns constants."""
    values = {name: (a, b) for name, a, b in re.findall(rf"({NAME}) = stablehlo\.constant {DENSE}", function)}
    return [values[name] for name in re.findall(NAME, function[function.rindex("return") :])]


def convert(name: str, function: str, others: dict[str, str]) -> Case:
    case, known = Case(name), dict[str, tuple[str, str]]()
    parameters, results = list[str](), list[tuple[str, str]]()
    # A test has its data in functions of their own, or else in its constants.
    has_data_apart = "expected" in others

    def parameter(name: str, literal: str, tensor: str) -> None:
        parameters.append(f"{name}: {tensor}")
        case.arguments.append(array(literal, tensor))

    def call(match: re.Match[str]) -> str:
        for i, value in enumerate(constants(others[match[3]])):
            name = f"%of{match[1][1:]}_{i}" if match[2] else match[1]
            known[name] = value
            if match[3] != "expected":
                parameter(name, *value)
        return ""

    def constant(match: re.Match[str]) -> str:
        known[match[2]] = match[3], match[4]
        gives_sizes = re.search(r"stablehlo\.dynamic_(?!slice|update)", function) and match[4].endswith(
            "i64>"
        )
        if has_data_apart or gives_sizes:
            return match[0]
        parameter(match[2], match[3], match[4])
        return ""

    def check(match: re.Match[str]) -> str:
        is_call, kind, actual, other, literal, tensor, rest = match.groups()
        literal, tensor = known[other] if other else (literal, tensor)
        given = re.search(r"(?:difference|tolerance) = ([\d.e-]+)", rest)
        bound = Check(array(literal, tensor))
        if kind == "close":
            bound.ulps = int(given[1]) if given else 3
        elif kind == "almost_eq":
            bound.tolerance = float(given[1]) if given else 1e-3 if is_call else 1e-4
        case.checks.append(bound)
        results.append((actual, tensor))
        return ""

    indent = function[: function.index("func.func")] + "  "
    body = function[function.index("\n") : function.rindex("\n", 0, function.rindex("return"))]
    calls = rf"({NAME})(:\d+)? = call @(inputs|samples|expected)\(\).*"
    for several in [match[1] for match in re.finditer(calls, body) if match[2]]:
        body = body.replace(f"{several}#", f"%of{several[1:]}_")
    body = re.sub(calls, call, body)
    body = re.sub(rf"(?m)^({indent})({NAME}) = stablehlo\.constant {DENSE}", constant, body)
    for pair, real, imaginary, tensor in re.findall(
        rf"({NAME}) = stablehlo\.complex ({NAME}), ({NAME}) : ({TYPE})", body
    ):
        if real in known and imaginary in known:
            known[pair] = f"({known[real][0]}, {known[imaginary][0]})", tensor
    kinds = r"(stablehlo\.custom_call @)?check\.expect_(eq|close|almost_eq)(?:_const)?"
    body = re.sub(rf"{kinds}[ (]({NAME}),\s*(?:({NAME})|{DENSE})(.*)", check, body)
    names, types = (", ".join(result[i] for result in results) for i in range(2))
    main = (
        f"func.func public @main({', '.join(parameters)}) -> ({types}) {{{body}\nreturn {names} : {types}\n}}"
    )
    helpers = [text for name, text in others.items() if name not in ("inputs", "samples", "expected")]
    case.text = "\n".join(["module {", main, *helpers, "}"])
    return case


def cases(checkout: Path) -> Iterator[Case]:
    for group, folder in GROUPS.items():
        for file in sorted((checkout / "stablehlo" / folder).glob("*.mlir")):
            for part in file.read_text().split("// -----"):
                found = functions(re.sub(r"(?m)\s*//.*$", "", part))
                others = {name: text for name, text in found.items() if "check.expect" not in text}
                for name in [] if OF_THE_INTERPRETER.search(part) else sorted(found.keys() - others):
                    label = f"{group}/{file.stem}" + ("" if name == "main" else f".{name}")
                    yield convert(label, found[name], others)
