"""The errors that users are meant to read, and the matching of the names that they type."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The request cannot be carried out as given. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """Work that had started could not be finished."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that follows "unknown ...": the nearest choice, and all of them."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if not by_folded:
        return "There are none to choose from."
    nearest = get_close_matches(word.casefold(), by_folded, n=1)
    guess = f"Did you mean '{by_folded[nearest[0]]}'? " if nearest else ""
    return f"{guess}Choose from: {', '.join(by_folded.values())}."


def spelling(word: str, known: Collection[str]) -> str:
    """`word` as `known` spells it, or unchanged if it is not there in any letter case."""
    if word in known:
        return word
    return next((key for key in known if key.casefold() == word.casefold()), word)
