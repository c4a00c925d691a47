"""`Part`, the frozen dataclass that models are made of, and functions that walk trees of parts. None needs JAX."""

import dataclasses
import inspect
from abc import ABC, ABCMeta
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial, wraps
from typing import Any, ClassVar, TypeVar, dataclass_transform

import numpy as np

from stratagp.core.lazy_jax import loaded_jax, when_jax_loads

Tree = TypeVar("Tree")
# Concrete subclasses of `Part` from outside this package, by name. A model file can hold these too.
CUSTOM_PARTS: dict[str, type] = {}
_under_construction: set[int] = set()


def static_field(*, default: Any = dataclasses.MISSING, converter: Callable[[Any], Any] | None = None) -> Any:
    """Declare a field that is structure and not data: JAX does not trace it, and compiles anew when it changes."""
    # These keys are the ones that Equinox uses.
    metadata = {"static": True, "converter": converter} if converter else {"static": True}
    return dataclasses.field(default=default, metadata=metadata)


def is_own(kind: type) -> bool:
    """Whether a class is defined in this package."""
    return kind.__module__.startswith("stratagp.")


@dataclass_transform(field_specifiers=(dataclasses.field, static_field))
class Part(ABC):
    """A frozen dataclass that a model file can hold, and a pytree as soon as JAX is loaded.

    A subclass is written like an Equinox module: its annotations are its fields, it may assign them in an `__init__`
    of its own, and any `__check_init__` runs afterwards.
    """

    needs_jax: ClassVar[bool] = False  # Whether the part needs JAX even to predict. Users' own parts always do.
    _has_own_init: ClassVar[bool] = False
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if not (is_own(cls) or inspect.isabstract(cls)):
            CUSTOM_PARTS[cls.__name__] = cls
        if type(cls) is not ABCMeta:  # An Equinox module, whose metaclass does the rest.
            return
        cls._has_own_init = cls._has_own_init or "__init__" in vars(cls)
        dataclasses.dataclass(init=not cls._has_own_init, eq=False, repr=False)(cls)
        if "__init__" in vars(cls):
            cls.__init__ = _then_frozen(cls.__init__)  # type: ignore[method-assign]
        when_jax_loads(partial(_register_pytree, cls))

    def __setattr__(self, name: str, value: object) -> None:
        if id(self) not in _under_construction or name not in self.__dataclass_fields__:
            raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
        object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> Any:
        return _are_equal(self, other)

    def __hash__(self) -> int:
        return hash(tuple(fields_of(self).values()))

    def __repr__(self) -> str:
        import wadler_lindig  # Print as Equinox does, with each array's shape in place of its values.

        return wadler_lindig.pformat(self)


def _then_frozen(initialise: Callable[..., None]) -> Callable[..., None]:
    """Wrap an `__init__` so that it may assign fields, which are then converted and checked."""

    @wraps(initialise)
    def wrapped(self: Any, *arguments: object, **keywords: object) -> None:
        if id(self) in _under_construction:  # A subclass's `__init__` has called this one.
            return initialise(self, *arguments, **keywords)
        _under_construction.add(id(self))
        try:
            initialise(self, *arguments, **keywords)
        finally:
            _under_construction.remove(id(self))
        for field in dataclasses.fields(self):
            value, converter = getattr(self, field.name), field.metadata.get("converter")
            vars(self)[field.name] = converter(value) if converter else value
        for kind in type(self).__mro__:
            if check := vars(kind).get("__check_init__"):
                check(self)
        return None

    return wrapped


@cache
def _field_names(kind: type) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names of a class's data fields, and those of its static fields."""
    fields = dataclasses.fields(kind)
    static = tuple(field.name for field in fields if field.metadata.get("static"))
    return tuple(field.name for field in fields if field.name not in static), static


def fields_of(part: Any) -> dict[str, Any]:
    """Return all of a part's fields by name, in the order of their declaration."""
    return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}


def assembled(kind: type[Tree], fields: Iterable[tuple[str, object]]) -> Tree:
    """Make a part from the names and values of its fields, without calling its constructor."""
    part = object.__new__(kind)
    vars(part).update(fields)
    return part


def _flatten(part: Part) -> tuple[list[Any], tuple[Any, ...]]:
    data, static = _field_names(type(part))
    return [getattr(part, name) for name in data], tuple(getattr(part, name) for name in static)


def _unflatten(kind: type, static_values: tuple[Any, ...], children: Iterable[Any]) -> Any:
    data, static = _field_names(kind)
    return assembled(kind, zip((*data, *static), (*children, *static_values), strict=True))


def _register_pytree(kind: type) -> None:
    """Register a class of parts with JAX as a pytree, whose static fields are not leaves."""
    from jax import tree_util

    keys = [tree_util.GetAttrKey(name) for name in _field_names(kind)[0]]

    def flatten_with_keys(part: Part) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children, static = _flatten(part)
        return list(zip(keys, children, strict=True)), static

    tree_util.register_pytree_with_keys(kind, flatten_with_keys, partial(_unflatten, kind), _flatten)


def _opened(node: Any) -> tuple[Sequence[Any], Callable[[list[Any]], Any]] | None:
    """Return a node's children in JAX's order and a function that rebuilds it from new ones, or None for a leaf."""
    match node:
        case np.ndarray() | float() | int() | str():
            return None
        case None:
            return (), lambda _: None
        case Part():
            children, static = _flatten(node)
            return children, partial(_unflatten, type(node), static)
        case tuple() | list():
            return node, getattr(node, "_make", type(node))
        case dict():
            keys = sorted(node)
            return [node[key] for key in keys], lambda values: dict(zip(keys, values, strict=True))
    # A user's part may hold any other pytree, such as a neural network.
    if (jax := loaded_jax()) is None or jax.tree_util.all_leaves([node]):
        return None
    children, layout = jax.tree.flatten(node, is_leaf=lambda child: child is not node)
    return children, layout.unflatten


def map_leaves(
    function: Callable[..., object], tree: Tree, *others: object, is_leaf: Callable[[Any], bool] | None = None
) -> Tree:
    """Apply `function` to each leaf of `tree`, and to what `others` hold in its place, as `jax.tree.map` does."""

    def visit(node: Any, *beside: Any) -> Any:
        if (is_leaf and is_leaf(node)) or (opened := _opened(node)) is None:
            return function(node, *beside)
        children, rebuild = opened
        others_children = ((_opened(other) or [()])[0] for other in beside)
        return rebuild([visit(*group) for group in zip(children, *others_children, strict=True)])

    return visit(tree, *others)


def leaves_of(tree: object, is_leaf: Callable[[Any], bool] | None = None) -> list[Any]:
    """List the leaves of `tree`, as `jax.tree.leaves` does."""
    if (is_leaf and is_leaf(tree)) or (opened := _opened(tree)) is None:
        return [tree]
    return [leaf for child in opened[0] for leaf in leaves_of(child, is_leaf)]


def _are_equal(one: Any, other: Any) -> bool:
    """Return whether two trees have the same structure, the same types of node and equal leaves."""
    if isinstance(one, Part):
        return type(one) is type(other) and _are_equal(fields_of(one), fields_of(other))
    if (opened := _opened(one)) is None:
        return bool(np.array_equal(one, other))
    if type(one) is not type(other) or (isinstance(one, dict) and one.keys() != other.keys()):
        return False
    children, others_children = opened[0], (_opened(other) or [()])[0]
    return len(children) == len(others_children) and all(map(_are_equal, children, others_children))
