"""`@frozen`, which declares a record: a dataclass whose fields never change.

`@dataclass(frozen=True)` compiles six methods as its module is imported. A quick command loads about a hundred records,
uses a dozen, and would spend a third of its time on that. Here `dataclasses` writes each method when it is first
called. It is mypy that refuses an assignment to a field, so making a record costs no more than making any object.
To `dataclasses` a record is not frozen, so its subclasses are declared with `@frozen` too.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, dataclass_transform, overload

_Class = TypeVar("_Class", bound=type)

# Each method, and the option that makes `dataclass` write it.
_OPTIONS = {"__init__": "init", "__repr__": "repr", "__eq__": "eq", "__hash__": "unsafe_hash"}
_NO_METHODS = dict.fromkeys(_OPTIONS.values(), False)


@overload
def frozen(cls: _Class, /) -> _Class: ...


@overload
def frozen(*, slots: bool = False, kw_only: bool = False) -> Callable[[_Class], _Class]: ...


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: Any = None, /, **options: bool) -> Any:
    if cls is None:
        return partial(frozen, **options)
    # `dataclass` is slow to make up a docstring for a class that has none.
    written, cls.__doc__ = cls.__doc__, cls.__name__
    cls = dataclass(**_NO_METHODS, **options)(cls)
    cls.__doc__ = written
    for name in _OPTIONS.keys() - vars(cls).keys():
        setattr(cls, name, _written_at_first_call(cls, name))
    return cls


def _written_at_first_call(cls: type, name: str) -> Callable[..., Any]:
    def first_call(self: object, /, *values: Any, **named: Any) -> Any:
        # A subclass has the same fields, so the method that is written for it suits the class itself.
        subclass = type(cls.__name__, (cls,), {"__doc__": cls.__name__, "__module__": cls.__module__})
        method = vars(dataclass(**_NO_METHODS | {_OPTIONS[name]: True})(subclass))[name]
        setattr(cls, name, method)
        return method(self, *values, **named)

    return first_call
