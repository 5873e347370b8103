"""The faults that installed packages offer, by the entry point `chaos.faults`."""

from typing import TypeVar

T = TypeVar("T")

OWN = "faults"


def load_catalogues(
    base: type[T], *, only: str | None = None
) -> tuple[dict[str, type[T]], list[str]]:
    """Each subclass of `base` by its dotted name, and a sentence on each catalogue that is broken.

    Ours comes first, so a fault that another package passes on keeps our name for it.
    """
    from importlib.metadata import entry_points

    names: dict[type[T], str] = {}
    complaints = []
    for entry in sorted(entry_points(group="chaos.faults"), key=lambda each: each.module != OWN):
        if only not in (None, entry.module):
            continue
        try:
            loaded = entry.load()
            public = getattr(loaded, "__all__", None) or [n for n in dir(loaded) if n[0] != "_"]
            members = {name: getattr(loaded, name) for name in public}
        except Exception as error:
            complaints.append(f"{entry.value} cannot be loaded: {error!r}")
            continue
        for name, kind in ({entry.attr: loaded} if isinstance(loaded, type) else members).items():
            if isinstance(kind, type) and issubclass(kind, base):
                names.setdefault(kind, f"{entry.module}.{name}")
    return {name: kind for kind, name in names.items()}, complaints
