"""Users' text, such as labels and file names."""

import unicodedata


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so it cannot drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def plain_spelling(label: str) -> str:
    """A label without what people type by accident: case, width, spacing and a final period."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
