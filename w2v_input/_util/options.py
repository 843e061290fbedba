"""Declares each option once, for a function's signature and docstring, the flags and the docs.

An option is a dataclass field, with its check in the annotation and its help as a docstring:

    epochs: Annotated[int, check_integer] = 2
    '''Passes over the sampled pairs.'''

A check takes the name and the value, and returns the value to use. In the help, `{NAME}` stands
for a constant of the module.
"""

import ast
import inspect
import itertools
import sys
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import partial, wraps
from typing import Annotated, Any, NamedTuple, ParamSpec, TypeVar, get_args, get_origin

from .errors import check_integer
from .limits import parse_size
from .seeds import DEFAULT_SEED

Parameters = ParamSpec("Parameters")
Arguments = TypeVar("Arguments", bound="Options")
Result = TypeVar("Result")


class Option(NamedTuple):
    name: str
    type: Any
    default: Any
    help: str
    group: str  # The docstring of the class that declares it.


def within(minimum: float, maximum: float, check: Any = check_integer) -> Callable[..., Any]:
    return partial(check, minimum=minimum, maximum=maximum)


@dataclass(kw_only=True)
class Options:
    """General options"""

    seed: Annotated[int, partial(check_integer, minimum=0)] = DEFAULT_SEED
    """The same corpus, options and seed give the same bytes."""
    threads: Annotated[int | None, check_integer] = None
    """How many threads to use. It does not change the result. By default one for each core."""
    memory: Annotated[int | str | None, parse_size] = None
    """The most memory that the process may use, such as 2G. By default all there is."""
    overwrite: bool = False
    """Replace an earlier result, once the new one is complete."""
    progress: bool | None = None
    """Whether to show progress bars. None shows them in a terminal and in a notebook."""

    def __post_init__(self) -> None:
        self.given: list[str] = []  # The options that the caller of `parse` named.
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is bool:
                setattr(self, field.name, bool(value))
            elif value is not None and get_origin(field.type) is Annotated:
                setattr(self, field.name, get_args(field.type)[1](field.name, value))

    @classmethod
    def parse(cls: type[Arguments], *args: Any, **kwargs: Any) -> Arguments:
        """Checks a call's arguments. None stands for an option's default."""
        given = {name: v for name, v in kwargs.items() if v is not None or not hasattr(cls, name)}
        arguments = cls(*args, **given)
        arguments.given = list(given)
        return arguments

    def values_of(self, group: type["Options"]) -> dict[str, Any]:
        """Returns the options that this base class declares."""
        return {name: getattr(self, name) for name in inspect.get_annotations(group)}


def declared_options(kind: type[Options]) -> list[Option]:
    """Returns the options in the order of the signature, with the help from their source."""
    described = {}
    for base in kind.__mro__[:-1]:
        body = ast.parse(inspect.getsource(base)).body[0].body  # type: ignore[attr-defined]
        for field, after in itertools.pairwise(body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                text = ast.literal_eval(after.value).format_map(vars(sys.modules[base.__module__]))
                described[ast.unparse(field.target)] = " ".join(text.split()), str(base.__doc__)
    return [
        Option(name, _without_check(each.annotation), each.default, *described[name])
        for name, each in inspect.signature(kind).parameters.items()
    ]


def _without_check(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def flags(names: Iterable[str]) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in names)


def takes(
    arguments: Callable[Parameters, Arguments],
) -> Callable[[Callable[[Arguments], Result]], Callable[Parameters, Result]]:
    """Gives a function a dataclass's fields as its parameters, for editors and for `help()`."""
    kind: Any = arguments

    def decorate(function: Callable[[Arguments], Result]) -> Any:
        call: Any = wraps(function)(lambda *args, **kwargs: function(kind.parse(*args, **kwargs)))
        options, parameters = declared_options(kind), inspect.signature(kind).parameters
        wrap = partial(textwrap.fill, width=96, initial_indent=" " * 4, subsequent_indent=" " * 8)
        args = "\n".join(wrap(f"{option.name}: {option.help}") for option in options)
        call.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:\n{args}"
        call.__signature__ = inspect.signature(function).replace(
            parameters=[parameters[each.name].replace(annotation=each.type) for each in options]
        )
        return call

    return decorate
