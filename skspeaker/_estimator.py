"""The base class of all estimators, and their versioned serialization."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cache, partial
from pathlib import Path
from typing import Any, Self, SupportsIndex, cast

from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skspeaker._persistence import (
    CORRUPT_MODEL_MESSAGE,
    find_renamed_tags,
    get_stable_name,
    pack_state,
    rename_state,
    resolve_stable_name,
    unpack_state,
)

#: Increment this, and add a migration, whenever a released attribute name, field name or tag changes.
FORMAT_VERSION = 3
#: By version, the replacement for `_restore` in formats without a packed state. `_format_1` registers one.
LEGACY_RESTORERS: dict[int, Callable[[Any], object]] = {}


class PersistenceMixin:
    """Pickles an object under a stable name, with a format version and a checksum.

    `__getstate__` and `__setstate__` use plain attribute dicts, so a subclass can override them as usual.
    """

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple:
        # The class is saved as a string, so that a release that lacks it still reaches the version check.
        cls = get_stable_name(type(self)) or type(self)
        packed = pack_state(
            self.__getstate__(), _format_header(FORMAT_VERSION, cls), inline_class=PersistenceMixin
        )
        return _restore, (FORMAT_VERSION, cls), packed

    def __getstate__(self) -> dict[str, Any]:
        return vars(self).copy()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __copy__(self) -> Self:
        copied = object.__new__(type(self))
        copied.__dict__ = vars(self).copy()
        return copied

    # No `__deepcopy__`: FrozenEstimator would forward to it, and the copy would not be frozen.


class Estimator(PersistenceMixin, BaseEstimator):
    """An estimator whose saved state contains no fitted scikit-learn object."""

    def __getstate__(self) -> dict[str, Any]:
        # A parameter may be a fitted estimator, whose enrolled speakers must not be saved.
        unfitted = {name: _replace_with_clones(value) for name, value in self._resolve_params().items()}
        return vars(self) | unfitted

    def __sklearn_clone__(self) -> Self:
        resolved = copy(self)
        resolved.__dict__ |= self._resolve_params()
        return BaseEstimator.__sklearn_clone__(resolved)

    def _resolve_params(self) -> dict[str, Any]:
        """Return the parameters with fitted searches resolved, since a clone of a search loses its result."""
        return {name: _replace_searches(value) for name, value in self.get_params(deep=False).items()}

    def set_params(self, **params: object) -> Self:
        """Set parameters. An inner network's `path` also propagates to its fitted copies, without a refit."""
        self._check_nested_params(params)
        _check_search_params(self, params)
        for name, path in params.items():
            if name.endswith("__path"):
                for estimator in self._get_fitted_copies(name.removesuffix("__path")):
                    estimator.set_params(path=path)
        return super().set_params(**params)

    def _check_nested_params(self, params: dict[str, object]) -> None:
        """Raise if ``prefix__name`` addresses a value that is not an estimator, such as None or a string."""
        values = self.get_params(deep=False) | params
        for name in params:
            prefix, separator, _ = name.partition("__")
            if separator and prefix in values and not hasattr(values[prefix], "set_params"):
                raise ValueError(
                    f"{name} cannot be set, since {prefix}={values[prefix]!r}; expected an estimator."
                )

    def _get_relocatable_file(self) -> object:
        """Return an identifier of the file at `path`, if `path` can change without a refit, or else None."""
        return None

    def _get_fitted_copies(self, name: str) -> list[Estimator]:
        """Return the estimators in the fitted state that read the same file as the parameter `name`."""
        parameter = self.get_params().get(name)
        file_id = parameter._get_relocatable_file() if isinstance(parameter, Estimator) else None
        if file_id is None:
            return []
        fitted = [value for name, value in vars(self).items() if name.endswith("_")]
        return [
            estimator
            for estimator in iter_nested_estimators(fitted)
            if estimator._get_relocatable_file() == file_id
        ]


def iter_nested_estimators(value: object) -> Iterator[Estimator]:
    """Recursively yield the skspeaker estimators in an estimator, list or tuple."""
    if isinstance(value, Estimator):
        yield value
    if isinstance(value, BaseEstimator):
        value = list(vars(value).values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from iter_nested_estimators(item)


def _restore(version: int, cls: str | type) -> object:
    """Return an empty instance of `cls`, whose state pickle then sets.

    Every saved file refers to this function, so its module, name and signature must never change.
    """
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, and this release of skspeaker reads formats up to "
            f"{FORMAT_VERSION}. Upgrade skspeaker to open it."
        )
    if version in LEGACY_RESTORERS:
        return LEGACY_RESTORERS[version](cls)
    resolved_class = resolve_stable_name(cls) if isinstance(cls, str) else cls
    if not (isinstance(resolved_class, type) and issubclass(resolved_class, PersistenceMixin)):
        raise ValueError(CORRUPT_MODEL_MESSAGE)
    header = _format_header(version, cls)
    if version == 2:
        return create_with_state_converter(
            resolved_class, lambda packed: rename_state(resolved_class, _unpack_format_2(packed, header))
        )
    return create_with_state_converter(resolved_class, partial(unpack_state, header=header))


def _unpack_format_2(packed: Any, header: str) -> dict[str, Any]:
    """Unpack a format 2 state, renaming the fields of nested objects to format 3."""
    return cast(dict, unpack_state(packed, header, wrap_class=cache(_make_format_2_factory)))


def _make_format_2_factory(cls: type) -> type:
    """Return a class that pickle can instantiate with format 2 names, and that yields a `cls`."""
    if not find_renamed_tags(cls):
        return cls

    def create_instance(_: type, /, **fields: Any) -> object:
        if issubclass(cls, PersistenceMixin):
            return create_with_state_converter(cls, partial(rename_state, cls))
        return cls(**rename_state(cls, fields))

    return type(cls.__name__, (), {"__new__": create_instance})


def create_with_state_converter(
    cls: type[PersistenceMixin], convert_state: Callable[[Any], object]
) -> PersistenceMixin:
    """Return an empty instance of `cls` that applies `convert_state` to the state that pickle sets."""
    instance = object.__new__(cls)

    def set_state(saved_state: object) -> None:
        del vars(instance)["__setstate__"]
        instance.__setstate__(cast(dict, convert_state(saved_state)))

    vars(instance)["__setstate__"] = set_state  # an instance attribute takes precedence over the method
    return instance


def _format_header(version: int, cls: str | type) -> str:
    """Return the arguments of `_restore` as a string, for inclusion in the checksum."""
    return f"{version} {cls if isinstance(cls, str) else cls.__name__}"


class _PipelineReducer:
    """Pickles a Pipeline as a constructor call, which is portable across scikit-learn releases."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    def __reduce__(self) -> tuple:
        return partial(Pipeline, memory=self.pipeline.memory), (_replace_with_clones(self.pipeline.steps),)


def _is_fitted_search(value: object) -> bool:
    # A FrozenEstimator forwards `best_estimator_`, but survives cloning.
    return (
        not isinstance(value, FrozenEstimator) and hasattr(value, "best_estimator_") and is_classifier(value)
    )


def _check_search_params(estimator: BaseEstimator, params: dict[str, object], path: str = "") -> None:
    """Raise if a name in `params` addresses a fitted search at any depth, since it would have no effect."""
    nested_params: dict[str, dict[str, object]] = {}
    for name, value in params.items():
        prefix, separator, nested_name = name.partition("__")
        if separator:
            nested_params.setdefault(prefix, {})[nested_name] = value
    for prefix, inner_params in nested_params.items():
        inner = (estimator.get_params() | params).get(prefix)
        if _is_fitted_search(inner):
            raise ValueError(
                f"{path}{prefix}__{next(iter(inner_params))} cannot be set, since {path}{prefix} is a fitted "
                "search, of which only best_estimator_ is used. Pass search.best_estimator_ instead of the "
                "search, and set its parameters."
            )
        if isinstance(inner, BaseEstimator):
            _check_search_params(inner, inner_params, f"{path}{prefix}__")


def _replace_searches(value: object) -> object:
    """Return a parameter value with each fitted search over verifiers replaced by its best estimator."""
    if isinstance(value, Pipeline):
        pipeline = copy(value)
        pipeline.steps = _replace_searches(value.steps)
        return pipeline
    if _is_fitted_search(value):
        return _replace_searches(cast(Any, value).best_estimator_)
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_replace_searches, value))
    return value


def _replace_with_clones(value: object) -> object:
    """Return a parameter value for saving, with estimators replaced by unfitted clones."""
    if isinstance(value, Pipeline):
        return _PipelineReducer(value)
    if isinstance(value, BaseEstimator):
        return clone(value)
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_replace_with_clones, value))
    if isinstance(value, Path):  # a pickled Path is not portable across operating systems
        return str(value)
    return value
