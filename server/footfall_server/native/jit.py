"""Compiles functions with numba, each once, for the one signature that its annotations give.

Compiled code releases the GIL and allocates nothing: Python provides every array, scratch space included.
"""

import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, cast

import numba
from numba.core import compiler
from numba.core.caching import UserProvidedCacheLocator
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from footfall_server.native.kernel_cache import get_cache_directory
from footfall_server.native.structs import get_numba_type

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "no_rewrites": True}
_kernels: list[Kernel] = []


class _UnoptimizedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Holds the IR of one function. numba would optimize and assemble it again for every level of its callers."""

    def finalize(self) -> None:
        self._finalized = True

    def link_into(self, library: Any, visited: set[Any]) -> None:
        """Adds itself and its callees to `library`, callers first: the linker drops a function without one."""
        library.add_linking_library(self)
        for callee in self._linking_libraries:
            if callee not in visited:
                visited.add(callee)
                if isinstance(callee, _UnoptimizedLibrary):
                    callee.link_into(library, visited)
                else:
                    library.add_linking_library(callee)


class _CacheLocator(UserProvidedCacheLocator):  # type: ignore[misc]
    """Also reads a directory that it cannot write, such as one that was filled when an image was built."""

    def ensure_cache_path(self) -> None:
        with suppress(OSError):
            super().ensure_cache_path()


class _Subroutine:
    """A function that compiled code calls."""

    def __init__(self, function: Callable[..., object], *, is_inline: bool) -> None:
        self.__wrapped__, self._is_inline = function, is_inline

    @cached_property
    def _signature(self) -> Any:
        signature = inspect.signature(self.__wrapped__)
        arguments = [get_numba_type(parameter.annotation) for parameter in signature.parameters.values()]
        return get_numba_type(signature.return_annotation)(*arguments)

    @cached_property
    def _numba_type_(self) -> Any:
        def resolve_call(context: Any, *actual_types: Any) -> Any:
            pairs = zip(actual_types, self._signature.args, strict=True)
            if all(context.can_convert(actual, expected) for actual, expected in pairs):
                return self._signature.replace(), self._generate_call
            return None

        names = ["context", *inspect.signature(self.__wrapped__).parameters]
        parameters = [
            inspect.Parameter(f"_{name}", inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names
        ]
        vars(resolve_call)["__signature__"] = inspect.Signature(parameters)
        resolve_call.__name__ = self.__wrapped__.__name__
        call = intrinsic(resolve_call)
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(call)

    @cached_property
    def _compiled(self) -> Any:
        flags, context = compiler.Flags(), cpu_target.target_context
        options = _OPTIONS | {"nopython": True, "no_cpython_wrapper": True, "forceinline": self._is_inline}
        cpu_target.options.parse_as_flags(flags, options)
        flags.no_compile = True
        library = _UnoptimizedLibrary(context.codegen(), self.__wrapped__.__qualname__)
        arguments, result = self._signature.args, self._signature.return_type
        return compiler.compile_extra(
            cpu_target.typing_context, context, self.__wrapped__, arguments, result, flags, {}, library
        )

    def _generate_call(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        library, caller = self._compiled.library, context.active_code_library
        if isinstance(caller, _UnoptimizedLibrary):
            caller.add_linking_library(library)
        else:
            library.link_into(caller, set())
        return context.call_internal(builder, self._compiled.fndesc, signature, args)


class Kernel(_Subroutine, partial[object]):
    """A compiled function that Python calls, with positional arguments. Compiled code may call it too.

    It is a `partial` of the entry point, because that calls through without a Python frame.
    """

    def __new__(cls, function: Callable[..., object]) -> Self:
        compiled: Self = super().__new__(cls, lambda *arguments: compiled.load()(*arguments))
        return compiled

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function, is_inline=False)

    @cached_property
    def cache_directory(self) -> Path:
        return get_cache_directory(Path(self.__wrapped__.__code__.co_filename))

    @property
    def is_cached(self) -> bool:
        return any(self.cache_directory.glob(f"*/*.{self.__wrapped__.__name__}-*.nbc"))

    def load(self) -> Callable[..., object]:
        """Loads the machine code from the cache, or compiles it. Returns its entry point."""
        self._dispatcher = dispatcher = numba.njit(nogil=True, **_OPTIONS)(self.__wrapped__)
        config = numba.config
        host_settings = config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES
        config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = (
            str(self.cache_directory),
            f"{__name__}._CacheLocator",
        )
        dispatcher.enable_caching()
        config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = host_settings
        try:
            dispatcher.compile(self._signature)
        except numba.NumbaError:
            raise
        except (
            Exception
        ):  # unpickling a damaged cache file can raise anything, and the cache may be read-only
            with suppress(OSError):
                dispatcher._cache.flush()
                dispatcher.compile(self._signature)
            dispatcher._cache.disable()
        entry_point: Callable[..., object] = dispatcher.compile(self._signature)
        cast(Any, self).__setstate__((entry_point, (), None, vars(self)))
        return entry_point


def _is_writable(directory: Path) -> bool:
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    return os.access(directory, os.W_OK)


def kernel[Function: Callable[..., object]](function: Function) -> Function:
    _kernels.append(Kernel(function))
    return cast(Function, _kernels[-1])


def subroutine[Function: Callable[..., object]](function: Function) -> Function:
    return cast(Function, _Subroutine(function, is_inline=False))


def inline[Function: Callable[..., object]](function: Function) -> Function:
    """As `subroutine`, but always inlined."""
    return cast(Function, _Subroutine(function, is_inline=True))


def load_kernels() -> None:
    """Compiles or loads every kernel of the modules imported so far."""
    for compiled in _kernels:
        compiled.load()


def fill_kernel_cache() -> None:
    """Compiles what the cache lacks in a child process, because the compiler's memory is never given back.

    Call it before any thread is started.
    """
    missing = [compiled for compiled in _kernels if not compiled.is_cached]
    if not (missing and _is_writable(missing[0].cache_directory)):
        return
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        for compiled in missing:
            compiled.load()
    finally:
        os._exit(0)
