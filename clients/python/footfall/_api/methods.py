"""Turns an operation into a method whose return type depends on the class that it is called on."""

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import update_wrapper
from types import FunctionType
from typing import Any, Concatenate, Protocol, cast, get_args, overload

from footfall._api.queries import Page
from footfall._state.steps import Call
from footfall.results import PipelineResult

type Awaited[T] = Coroutine[Any, Any, T]


class Runner[NoResult](Protocol):
    """A class with commands, identified by what its `record` returns."""

    def _return_none(self) -> NoResult: ...


class _Descriptor[**P, Blocking, Asynchronous, Pipelined](Protocol):
    @overload
    def __get__(self, instance: None, owner: type, /) -> Callable[Concatenate[Any, P], Any]: ...

    @overload
    def __get__(self, instance: Runner[None], owner: type, /) -> Callable[P, Blocking]: ...

    @overload
    def __get__(self, instance: Runner[Awaited[None]], owner: type, /) -> Callable[P, Asynchronous]: ...

    @overload
    def __get__(self, instance: Runner[PipelineResult[None]], owner: type, /) -> Callable[P, Pipelined]: ...


def define_method[**P, T](
    operation: Callable[P, Call[T]],
) -> _Descriptor[P, T, Awaited[T], PipelineResult[T]]:
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._run(operation(*args, **kwargs))

    return cast(Any, copy_signature(operation, method))  # type: ignore[no-any-return]


def define_paged_method[**P, T](
    operation: Callable[P, Call[Page[T]]],
) -> _Descriptor[P, Iterator[T], AsyncIterator[T], PipelineResult[list[T]]]:
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._iterate_pages(operation(*args, **kwargs))

    return cast(Any, copy_signature(operation, method))  # type: ignore[no-any-return]


def copy_signature[F: Callable[..., Any]](operation: Callable[..., Any], method: F) -> F:
    """Gives `method` the name, docstring and parameters of `operation`, for `help()`."""
    update_wrapper(method, operation, assigned=("__name__", "__qualname__", "__doc__"))
    instance = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    parameters = list(inspect.signature(operation).parameters.values())
    if parameters[-1].kind is inspect.Parameter.VAR_KEYWORD:
        [unpacked] = get_args(parameters.pop().annotation)
        parameters += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in unpacked.__annotations__.items()
        ]
    vars(method)["__signature__"] = inspect.Signature([instance, *parameters])
    return method


def mark_coroutine_methods(cls: type, *, excluded: set[str]) -> None:
    """Overrides the inherited public methods with copies that `inspect` and `mock` see as `async def`."""
    for name, method in inspect.getmembers_static(cls, inspect.isfunction):
        if not (name.startswith("_") or name in excluded or name in vars(cls)):
            copy = FunctionType(
                method.__code__,
                method.__globals__,
                name,
                method.__defaults__,
                method.__closure__,
                method.__kwdefaults__,
            )
            setattr(cls, name, inspect.markcoroutinefunction(update_wrapper(copy, method)))
