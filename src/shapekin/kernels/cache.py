"""A disk cache of compiled kernels that concurrent jobs on different CPU types can share.

Numba's cache numbers its files through an index that it updates without a lock, so a job can load
code compiled for another CPU. Here the file name is derived from the kernel, its argument types and
the CPU, and files are written by atomic rename, so there is no race condition.
"""

import hashlib
import os
import pickle
import secrets
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps


def list_cache_directories(source: Path) -> list[Path]:
    """Return the cache directories for the kernels in `source`, in search order.

    Kernels are saved in the first writable one.
    """
    subdirectory = f"{source.parent.name}-{_compute_digest(os.fsencode(source.parent))}"
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    configured = (
        [Path(directory, subdirectory)] if (directory := os.environ.get("NUMBA_CACHE_DIR")) else []
    )
    return configured or [source.parent / "__pycache__", Path(user_cache, "numba", subdirectory)]


class KernelCache(NullCache):
    """The cache of one kernel. A corrupt, stale or unwritable file only causes a recompilation."""

    unsaved_count = 0
    """The number of kernels that this process could not save in any cache directory."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        # Memoise the digest at import time, in case the file is edited before compilation.
        _compute_file_digest(Path(function.__code__.co_filename))

    def load_overload(self, signature: Any, context: Any) -> Any:
        if self._function.__module__.startswith("shapekin."):
            # Sufficient for built-in kernels; refresh() imports Numba's entire library.
            rtsys.initialize(context)
        else:
            context.refresh()
        for path in self._list_paths(signature, context.codegen()):
            with suppress(OSError):
                content = path.read_bytes()
                if content[:16] == _compute_digest(self._fingerprint + content[16:]).encode():
                    return CompileResult._rebuild(context, *pickle.loads(content[16:]))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.lifted or compiled.library.has_dynamic_globals:  # embeds process addresses
            return
        payload = dumps(compiled._reduce())
        for path in self._list_paths(signature, compiled.codegen):
            temporary_path = path.with_name(f".{secrets.token_hex(8)}")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary_path.write_bytes(
                    _compute_digest(self._fingerprint + payload).encode() + payload
                )
                temporary_path.replace(path)
                return
            except OSError:
                with suppress(OSError):
                    temporary_path.unlink()
        KernelCache.unsaved_count += 1

    def _list_paths(self, signature: Any, codegen: Any) -> list[Path]:
        function = self._function
        source = Path(function.__code__.co_filename)
        target = (signature, codegen.magic_tuple(), numba.__version__, sys.version_info[:2])
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        key = _compute_digest(f"{function.__qualname__}{target}".encode() + dumps(closure))
        name = f"{source.stem}.{function.__name__}-{key}.nbc"
        return [directory / name for directory in list_cache_directories(source)]

    @cached_property
    def _fingerprint(self) -> bytes:
        """A fingerprint of the kernel's source file and of the functions and constants it uses."""
        digests = sorted(set(_iter_dependency_digests(self._function, set())))
        # No name refers to the compiler's settings, or to the overloads of operators.
        implicit_paths = [Path(__file__).parent / name for name in ("jit.py", "lanes/values.py")]
        return " ".join([*map(_compute_file_digest, implicit_paths), *digests]).encode()


def _iter_dependency_digests(function: FunctionType, visited: set[FunctionType]) -> Iterator[str]:
    """Yield digests of the source files and global constants that `function` uses, recursively."""
    visited.add(function)
    yield _compute_file_digest(Path(function.__code__.co_filename))
    names = list(_iter_referenced_names(function.__code__))
    scopes = [function.__globals__]
    scopes += [vars(m) for name in names if isinstance(m := scopes[0].get(name), ModuleType)]
    for scope in scopes:
        if scope.get("__name__", "").partition(".")[0] in ("numpy", "numba", "math"):
            continue
        for name in filter(scope.__contains__, names):
            value = scope[name]
            value = getattr(value, "py_func", None) or getattr(value, "_defn", value)
            if isinstance(value, FunctionType) and value not in visited:
                yield from _iter_dependency_digests(value, visited)
            elif isinstance(value, int | float | np.number | np.ndarray):
                yield f"{name}={_compute_digest(pickle.dumps(value))}"


def _iter_referenced_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_referenced_names(constant)


@cache
def _compute_file_digest(path: Path) -> str:
    return _compute_digest(path.read_bytes()) if path.is_file() else ""


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
