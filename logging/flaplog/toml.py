"""What is wrong with a TOML file that someone has typed."""

import re


def with_line(error: Exception, text: str) -> str:
    """The error and its line, in which a no-break space or a curly quote is spelled out."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1].strip(" \t\r") if place else ""
    return f"{error}: {line[:120]!a}" if line else str(error)
