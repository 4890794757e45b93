"""Lends a clean environment the packages that a requirement declares, and no others."""

from importlib import metadata

from packaging.requirements import Requirement


def required_by(distribution, extras=()):
    """The names of all that it needs, directly or not."""
    names, seen, waiting = set(), set(), [(distribution, extra) for extra in ("", *extras)]
    while waiting:
        needy, extra = waiting.pop()
        for it in map(Requirement, needy.requires or ()):
            if it.marker and not it.marker.evaluate({"extra": extra}):
                continue
            names.add(it.name)
            fresh = {(it.name, option) for option in ("", *it.extras)} - seen
            seen |= fresh
            waiting += [(metadata.distribution(name), option) for name, option in fresh]
    return names


def link_requirements(site, distribution, extras=()):
    """Link them from this environment into the folder `site`. Installing torch takes minutes."""
    for needed in map(metadata.distribution, required_by(distribution, extras)):
        for top in {file.parts[0] for file in needed.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(needed.locate_file(top))
