"""The errors that users are meant to read, and the checks that every stage shares."""

import difflib
import math
import numbers
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """A mistake in what the user asked for. The command line prints it alone and exits with status 2."""


class NotApplicable(InputError):
    """A bound was asked for where its hypotheses fail. The message is the reason."""


class RunError(RuntimeError):
    """A valid job that could not finish. The command line prints it alone and exits with status 1."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Return the error for a name that is not among `known`, suggesting the nearest one."""
    choices = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    listed = ", ".join(list(choices.values())[:30]) + (", ..." if len(choices) > 30 else "")
    hint = f"Did you mean {choices[nearest[0]]!r}?" if nearest else f"Choose from: {listed}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")


def whole_number(name: str, value: object, minimum: int = 1, maximum: int = 2**62) -> int:
    """Return `value` as an int in range. Floats such as 1e6 count as whole numbers."""
    value = _unwrapped(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not _is_whole(value):
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    number = int(math.floor(value))  # noqa: RUF046 (to mypy it is not an int)
    if number < minimum:
        raise InputError(f"{name} must be at least {minimum}, not {number}.")
    if number > maximum:
        raise InputError(f"{name} must be at most {maximum:,}, not {value!r}.")
    return number


def _unwrapped(value: Any) -> object:
    """Return the number in an array of no dimensions, such as ``ds.epsilon[0]``."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _is_whole(value: numbers.Real) -> bool:
    return isinstance(value, numbers.Integral) or float(value).is_integer()


def positive(name: str, value: object) -> float:
    """Return `value` as a finite float above zero."""
    value = _unwrapped(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def probability(name: str, value: object) -> float:
    """Return `value` as a float strictly between 0 and 1."""
    value = _unwrapped(value)
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, not {value!r}.")
    return float(value)
