"""What a resolved config holds. The defaults are in conf/config.yaml."""

import numbers
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo

from sim.errors import InputError, positive, probability, unknown
from sim.mathematics.skeleton import spec_text
from sim.mathematics.typed import count, listed, number
from sim.sweeps.cluster_config import ClusterConfig

DIGITS = "sklearn:digits"  # what `data` may name in place of a file
Reader = Callable[[str, Any], Any]


def _read(reader: Reader) -> BeforeValidator:
    def validate(value: Any, info: ValidationInfo) -> Any:
        return reader(str(info.field_name), value)

    return BeforeValidator(validate)


def _optional(reader: Reader) -> Reader:
    return lambda name, value: None if value is None else reader(name, value)


def _each(reader: Reader, *, may_be_empty: bool = False) -> Reader:
    def read(name: str, value: Any) -> list[Any]:
        items = (reader(name, item) for item in listed(name, value))
        distinct = list({repr(item): item for item in items}.values())
        if not distinct and not may_be_empty:
            raise InputError(f"{name} is empty. Give at least one value, or leave the key out for the default.")
        return distinct

    return read


def _one_of(*choices: str) -> Reader:
    def read(name: str, value: Any) -> str:
        if (word := str(value).strip().lower()) not in choices:
            raise unknown(name, value, choices)
        return word

    return read


def _from_zero(name: str, value: Any) -> int:
    return count(name, value, minimum=0)


def _flag(name: str, value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "y", "1", "false", "no", "off", "n", "0"):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return word in ("true", "yes", "on", "y", "1")


def _probability(name: str, value: Any) -> float:
    return probability(name, number(name, value))


def _epsilon(name: str, value: Any) -> float:
    return positive(name, number(name, value))


def _rho(name: str, value: Any) -> float:
    rho = number(name, value)
    if isinstance(rho, bool) or not isinstance(rho, numbers.Real) or not -1 <= float(rho) <= 1:
        raise InputError(f"{name} are correlations, from -1 to 1, not {value!r}.")
    return float(rho) + 0.0


def _width(name: str, value: Any) -> int | str:
    if isinstance(value, str) and value.strip()[:1].isalpha():
        if value.strip().lower() != "theorem":
            raise InputError(f"{name} holds whole numbers and the word theorem, not {value!r}.")
        return "theorem"
    if isinstance(value, str) and ("," in value or re.fullmatch(r"0\d\d", value.strip())):
        raise InputError(f"{name}: a comma near {value!r} may mark thousands or a list. Write it like [64, 1024].")
    return count(name, value)


def _skeleton(name: str, value: Any) -> Any:
    if not isinstance(value, str | Mapping):
        raise InputError(f"{name} holds specs such as mlp:3, mappings or YAML files, not {value!r}.")
    return value


def _activation(name: str, value: Any) -> str:
    if not isinstance(text := spec_text(value), str):
        raise InputError(f"{name} holds names such as relu or sin:2, or import paths, not {value!r}.")
    return text


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str | Path | numbers.Real) or not str(value).strip():
        raise InputError(f"{name} must be one name, not {value!r}.")
    return str(value)


def _column(name: str, value: Any) -> int | str:
    return value if type(value) is int else _text(name, spec_text(value))


def _pairs(name: str, value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return "all" if str(value).lower() == "all" else count(name, value)
    pairs = value if any(isinstance(pair, list | tuple) for pair in value) else [value]
    if any(not isinstance(pair, list | tuple) or len(pair) != 2 for pair in pairs):
        raise InputError(f"{name} is a number of pairs, all, or rows such as [[0, 1], [0, 2]], not {value!r}.")
    return list(dict.fromkeys(tuple(_from_zero(name, row) for row in pair) for pair in pairs))


def _image(name: str, value: Any) -> list[int]:
    sides = re.split(r"[x×X*]|,\s", value) if isinstance(value, str) else listed(name, value)
    if not 1 <= len(sides) <= 3:
        raise InputError(f"{name} is a shape such as 28x28 or 32x32x3, not {value!r}.")
    return [count(name, side) for side in (sides * 2 if len(sides) == 1 else sides)]


def _interval(name: str, value: Any) -> list[float]:
    ends = [number(name, end) for end in listed(name, value)]
    if len(ends) != 2 or not all(isinstance(end, numbers.Real) for end in ends):
        raise InputError(f"{name} is [low, high], not {value!r}.")
    positive(f"The length of {name}", ends[1] - ends[0])
    return ends


class DataOptions(BaseModel):
    """How a file of points is read, cut and encoded."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    array: Annotated[str | None, _read(_optional(_text))]
    header: Annotated[bool | None, _read(_optional(_flag))]
    columns: Annotated[tuple[int | str, ...] | None, _read(_optional(_each(_column)))]
    drop: Annotated[tuple[int | str, ...] | None, _read(_optional(_each(_column, may_be_empty=True)))]
    image: Annotated[tuple[int, ...] | None, _read(_optional(_image))]
    encoding: Annotated[Literal["sphere", "circle"], _read(_one_of("sphere", "circle"))]
    value_range: Annotated[tuple[float, float] | None, _read(_optional(_interval))]
    subset: Annotated[int | None, _read(_optional(count))]
    data_seed: Annotated[int, _read(_from_zero)]


class Config(DataOptions):
    """One job, checked and with absolute paths. Its JSON dump is a study file that gives the same sweep anywhere."""

    skeletons: Annotated[tuple[str | dict[str, Any], ...], _read(_each(_skeleton))]
    activations: Annotated[tuple[str, ...], _read(_each(_activation, may_be_empty=True))]
    widths: Annotated[tuple[int | Literal["theorem"], ...], _read(_each(_width))]
    epsilons: Annotated[tuple[float, ...], _read(_each(_epsilon))]
    deltas: Annotated[tuple[float, ...], _read(_each(_probability))]
    rhos: Annotated[tuple[float, ...], _read(_each(_rho, may_be_empty=True))]
    data: Annotated[str | None, _read(_optional(_text))]
    pairs: Annotated[int | Literal["all"] | tuple[tuple[int, int], ...] | None, _read(_optional(_pairs))]
    gram: Annotated[bool, _read(_flag)]
    trials: Annotated[int, _read(count)]
    seed: Annotated[int, _read(_from_zero)]
    store: Annotated[Path, _read(_text)]
    method: Annotated[Literal["claim3", "weights"], _read(_one_of("claim3", "weights"))]
    record_nodes: Annotated[bool, _read(_flag)]
    confidence: Annotated[float, _read(_probability)]
    stop: Annotated[Literal["never", "verdict", "precision"], _read(_one_of("never", "verdict", "precision"))]
    precision: Annotated[float, _read(_probability)]
    tail_trials: Annotated[int, _read(_from_zero)]
    report: Annotated[bool, _read(_flag)]
    allow_long: Annotated[bool, _read(_flag)]
    cluster: ClusterConfig


def first_problem(error: ValidationError) -> tuple[str, InputError]:
    """Return the top-level key that pydantic first objects to, and its objection as one sentence."""
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    cause = problem.get("ctx", {}).get("error")
    message = str(cause) if cause else f"{place}: {problem['msg']}, not {problem['input']!r}."
    if problem["input"] is None:
        message = f"{place} has no value. Give one, or leave the key out for its default."
    return place.partition(".")[0], InputError(message)
