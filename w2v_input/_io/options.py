"""Declares each option once, for a function's signature and docstring, the flags and the docs.

An option is a dataclass field, with its check in the annotation and its help as a docstring:

    epochs: Annotated[int, check_integer] = 2
    '''Passes over the sampled pairs.'''

A check takes the name and the value, and returns the value to use. In the help, `{NAME}` stands
for a constant of the module.
"""

import ast
import copy
import difflib
import inspect
import itertools
import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import MISSING, dataclass, fields
from functools import partial
from typing import Annotated, Any, NamedTuple, ParamSpec, TypeVar, cast, get_args, get_origin

from .defaults import DEFAULT_SEED
from .errors import check_integer, check_switch
from .limits import parse_size

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
_GENSIM_NAMES = {"workers": "threads", "alpha": "learning_rate", "sentences": "corpus"}
_Kind = TypeVar("_Kind", bound="Options")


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
    """The same corpus, options and seed give the same bytes on one machine."""
    threads: Annotated[int | None, check_integer] = None
    """How many threads to use. It does not change the result. By default one for each core."""
    memory: Annotated[int | str | None, parse_size] = None
    """The most memory that the process may use, such as 2G. By default all there is."""
    overwrite: bool = False
    """Replace an earlier result, once the new one is complete."""
    progress: bool | None = None
    """Whether to show progress bars. None shows them in a terminal and in a notebook."""

    given = cast("list[str]", ())  # The options that the caller named. It is not a field.

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        known = {field.name: field.name for field in fields(cls)}
        if unknown := next((name for name in kwargs if name not in known), None):
            close = difflib.get_close_matches(unknown, meant := _GENSIM_NAMES | known, 1, 0.75)
            advice = f"did you mean {meant[close[0]]!r}?" if close else "help() lists the options"
            raise TypeError(f"unexpected keyword argument {unknown!r}; {advice}")
        options = super().__new__(cls)
        options.given = [name for name, value in kwargs.items() if value is not None]
        return options

    def __post_init__(self) -> None:
        """Checks each value. None stands for the option's default."""
        for field in fields(self):
            if (value := getattr(self, field.name)) is None:
                value = None if field.default is MISSING else field.default
            elif get_origin(field.type) is Annotated:
                value = get_args(field.type)[1](field.name, value)
            elif field.type is bool:
                value = check_switch(field.name, value)
            setattr(self, field.name, value)

    def with_values(self: _Kind, **values: Any) -> _Kind:
        """Returns a copy with these values. They are not checked, and do not count as `given`."""
        changed = copy.copy(self)
        vars(changed).update(values)
        return changed

    def values_of(self, group: type["Options"]) -> dict[str, Any]:
        """Returns the options that this base class declares."""
        return {name: getattr(self, name) for name in inspect.get_annotations(group)}


def declared_options(kind: type[Options]) -> list[Option]:
    """Returns the options in the order of the signature, with the help from their source."""
    described: dict[str, tuple[str, str]] = defaultdict(lambda: ("", "Options"))
    for base in reversed(kind.__mro__[:-1]):
        try:
            declaration: Any = ast.parse(inspect.getsource(base)).body[0]
        except OSError:  # A frozen program has no source, and needs no help.
            break
        for field, after in itertools.pairwise(declaration.body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                text = ast.literal_eval(after.value).format_map(vars(sys.modules[base.__module__]))
                described[ast.unparse(field.target)] = " ".join(text.split()), str(base.__doc__)
    return [Option(p.name, p.annotation, p.default, *described[p.name]) for p in _parameters(kind)]


def _parameters(kind: type[Options]) -> list[inspect.Parameter]:
    """Returns the constructor's parameters, with their types but without their checks."""
    _, *parameters = inspect.signature(kind.__init__).parameters.values()
    for i, each in enumerate(parameters):
        if get_origin(each.annotation) is Annotated:
            parameters[i] = each.replace(annotation=get_args(each.annotation)[0])
    return parameters


def flags(names: Iterable[str]) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in names)


def with_signature(
    arguments: Callable[Parameters, Options],
) -> Callable[[Callable[..., Result]], Callable[Parameters, Result]]:
    """Shows editors and `help()` a dataclass's fields as a function's `*args` and `**kwargs`."""
    kind: Any = arguments

    def decorate(function: Any) -> Any:
        options, parameters = declared_options(kind), _parameters(kind)
        wrap = partial(textwrap.fill, width=96, initial_indent=" " * 4, subsequent_indent=" " * 8)
        args = "\n".join(wrap(f"{option.name}: {option.help}") for option in options)
        function.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:\n{args}"
        function.__signature__ = inspect.signature(function).replace(parameters=parameters)
        return function

    return decorate
