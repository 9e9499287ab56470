"""absl flags made from dataclass fields, so that a setting is declared once."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import Field
from os.path import expanduser
from typing import Any, get_args

from absl import flags

from tsr_jax.errors import UserError, format_suggestion

_PARSERS: dict[Any, tuple[flags.ArgumentParser, str]] = {
    bool: (flags.BooleanParser(), "true or false"),
    int: (flags.IntegerParser(), "a whole number"),
    float: (flags.FloatParser(), "a number, such as 0.5"),
    str: (flags.ArgumentParser(), "text"),
}


class _Parser(flags.ArgumentParser):
    """Reads a value of a field's type: `int`, `bool | None` or `tuple[int, ...]`, say."""

    def __init__(self, spec: Field[Any]) -> None:
        self.item, self.expected = _PARSERS[get_item_type(spec)]
        self.is_list = isinstance(spec.default, tuple)
        if self.is_list:
            self.expected = f"a list with commas, each item {self.expected}"

    def parse(self, argument: str) -> Any:
        if self.is_list:
            return tuple(self.item.parse(part.strip()) for part in argument.split(",") if part)
        # A shell leaves the tilde in --data_dir=~/signs alone.
        text = expanduser(argument)  # noqa: PTH111 (the text may not be a path)
        if text.startswith("~"):
            raise UserError("there is no such home directory. Write ~/NAME or the whole path.")
        return self.item.parse(text)


def get_item_type(spec: Field[Any]) -> Any:
    return (get_args(spec.type) or (spec.type,))[0]


def format_flag(name: str, value: Any) -> str:
    """The flag that sets `name` to a Python value."""
    if isinstance(value, dict):
        value = json.dumps(value, default=str)
    text = ",".join(map(str, value)) if isinstance(value, tuple | list) else value
    return f"--{name}={text}"


def split_arguments(
    arguments: Sequence[str], specs: Iterable[Field[Any]]
) -> tuple[list[str], list[str]]:
    """A command line's flags, with `--name value` joined into one, and its positional arguments."""
    takes_value = {spec.name: get_item_type(spec) is not bool for spec in specs} | {
        "flagfile": True
    }
    named_flags: list[str] = []
    positional: list[str] = []
    rest = list(reversed(arguments))
    while rest and (argument := rest.pop()) != "--":
        if not re.match("--?[^-]", argument):
            positional.append(argument)
            continue
        name, equals, value = argument.lstrip("-").partition("=")
        name, following = name.replace("-", "_"), rest[-1] if rest else "--"
        if not equals and takes_value.get(name):
            if following.startswith("--"):
                raise UserError(f"--{name} needs a value. Write --{name}=VALUE.")
            equals, value = "=", rest.pop()
        elif not equals and name in takes_value and following.lower() in ("true", "false"):
            raise UserError(f"--{name} {following} is ambiguous. Write --{name} or --no{name}.")
        named_flags.append(f"--{name}{equals}{value}")
    return named_flags, positional + rest[::-1]


def parse_flags(
    located_flags: Iterable[tuple[str, str]], specs: Iterable[Field[Any]]
) -> dict[str, Any]:
    """Return the values by name. Each flag comes with its location, for error messages."""
    values = flags.FlagValues()
    parsers = {spec.name: _Parser(spec) for spec in specs}
    for name, parser in parsers.items():
        boolean = parser.item is _PARSERS[bool][0]
        values[name] = flags.Flag(parser, flags.ArgumentSerializer(), name, None, "", None, boolean)
    spellings = {name: name for name in values}
    spellings |= {f"no{name}": name for name in values if values[name].boolean}
    for flag, location in located_flags:
        name, equals, _ = flag.removeprefix("--").partition("=")
        if name not in spellings:
            hint = (
                format_suggestion(name, [*spellings, "flagfile"], "--")
                or " --help lists the flags."
            )
            raise UserError(f"{location}There is no flag --{name} here.{hint}")
        try:
            values(["tsr", flag])
        except (flags.Error, ValueError) as error:
            if isinstance(cause := error.__context__, UserError):  # absl wraps the parser's own
                raise UserError(f"{location}{flag[:80]}: {cause}") from None
            expected = parsers[name].expected if name in parsers else "no value"
            problem = "is not valid" if equals else "has no value"
            raise UserError(f"{location}{flag[:80]} {problem}: it takes {expected}.") from None
    return {name: values[name].value for name in values if values[name].present}
