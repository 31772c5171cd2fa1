"""Stable names, which identify classes and functions in saved files independently of their modules.

The stable name is the public path, such as "skspeaker.GMMVerifier", or the tag of a private class.
"""

import sys
from collections.abc import Callable
from importlib import import_module

_CLASSES_BY_TAG: dict[str, type] = {}
_TAGS_BY_CLASS: dict[Callable, str] = {}


def register_tag[Class: type](tag: str) -> Callable[[Class], Class]:
    """Register `tag` as the stable name of a private estimator, NamedTuple or dataclass.

    The class can then be moved or renamed. Its tag and field names are part of the saved format.
    """

    def register_class(cls: Class) -> Class:
        if _CLASSES_BY_TAG.setdefault(tag, cls).__qualname__ != cls.__qualname__:
            raise ValueError(f"The tag {tag!r} is already registered for {_CLASSES_BY_TAG[tag]}.")
        _CLASSES_BY_TAG[tag] = cls  # reloading a module redefines its classes
        _TAGS_BY_CLASS[cls] = tag
        return cls

    return register_class


def get_stable_name(definition: Callable) -> str | None:
    """Return the tag or public path of a skspeaker class or function, or None if it has neither."""
    if definition in _TAGS_BY_CLASS:
        return _TAGS_BY_CLASS[definition]
    module_parts = str(definition.__module__).split(".")
    if module_parts[0] != "skspeaker":
        return None
    name = definition.__name__
    for package in ["skspeaker", ".".join(module_parts[:2])]:
        exports = vars(sys.modules[package])
        if name in exports.get("__all__", ()) and exports[name] is definition:
            return f"{package}.{name}"
    return None


def resolve_stable_name(name: str) -> Callable:
    """Return the class or function with this stable name. The inverse of `get_stable_name`."""
    if name in _CLASSES_BY_TAG:
        return _CLASSES_BY_TAG[name]
    package, _, attribute = name.rpartition(".")
    try:
        return getattr(import_module(package), attribute)
    except AttributeError, ImportError, ValueError:
        raise ValueError(
            f"The saved model refers to {name!r}, which this release of skspeaker does not define. "
            "Either the file is corrupt, or you must upgrade skspeaker to open it."
        ) from None
