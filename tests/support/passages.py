"""English prose that every Python has: its language reference, cut into passages."""

from itertools import cycle, islice
from pydoc_data.topics import topics


def passages(count: int) -> list[str]:
    """Of 20 to 100 words."""
    words = cycle(" ".join(topics.values()).split())
    return [" ".join(islice(words, 20 + index * 37 % 81)) for index in range(count)]
