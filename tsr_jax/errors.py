"""The one exception that the command line shows without a traceback, and message formatting."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class UserError(ValueError):
    """An invalid flag, path or file. Its message names the cause and the remedy."""


def format_suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """Return a sentence with the closest match in `known`, or "" if none is close."""
    nearest = get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {prefix}{nearest[0]}?" if nearest else ""


def format_items(items: Sequence[str], limit: int = 20, separator: str = ", ") -> str:
    """Join the first `limit` items, and count the rest."""
    rest = f"{separator}and {len(items) - limit:,} more" if len(items) > limit else ""
    return separator.join(items[:limit]) + rest


def escape_unprintable(text: object) -> str:
    """Escape control characters, as in a file name, that could corrupt a terminal's output."""
    text = str(text)
    return text if text.isprintable() else repr(text)[1:-1]
