"""Names a network device without giving away its password."""

import re

_URL = re.compile(r"(?P<scheme>\w+://)?(?:(?P<user>.*)@)?(?P<host>[^/?#]*)", re.DOTALL)


def without_secrets(address: str) -> str:
    """A URL's scheme, host and port. Cameras also take passwords in the path and the query."""
    parts = _URL.match(address)
    assert parts  # every group is optional
    if not parts["scheme"] and not parts["user"] and not re.search(r"[?=]", address):
        return address
    # After a slash, an @ may belong to a password in the path, whose rest would pass for the host.
    unsure = re.search(r"[/?#]", parts["user"] or "")
    return f"{parts['scheme'] or ''}{'...' if unsure else parts['host']}"
