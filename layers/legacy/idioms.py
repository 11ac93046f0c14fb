"""The names, methods and modules of Python 2 that old configs and providers use.

Nothing here changes the interpreter: these are handed to the user's own files, as their builtins and imports.
"""

import builtins
import functools
import gzip
import importlib
import io
import itertools
import logging
import operator
import pickle
import string
import sys
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from types import ModuleType
from typing import IO, Any

import numpy as np

_TEXT: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape"}  # Python 2 read any bytes as text
_IN_PLACE: dict[str, Callable[[Any, Any], Any]] = {"/": operator.itruediv, "//": operator.ifloordiv}
_RENAMED = {"__builtin__": "builtins", "ConfigParser": "configparser", "Queue": "queue"}


class TextLikeBytes(bytes):
    """Bytes that also serve as text, like Python 2's `str`: they equal and hash as it, and split into it."""

    def __str__(self) -> str:
        return self.decode(**_TEXT)

    def __eq__(self, other: object) -> bool:
        return str(self) == other if isinstance(other, str) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(str(self))

    def split(self, sep: Any = None, maxsplit: Any = -1) -> Any:
        return super().split(sep, maxsplit) if isinstance(sep, bytes) else str(self).split(sep, maxsplit)

    def splitlines(self, keepends: bool = False) -> Any:
        return [line.decode(**_TEXT) for line in super().splitlines(keepends)]

    def strip(self, characters: Any = None) -> Any:
        return super().strip(characters) if isinstance(characters, bytes) else str(self).strip(characters)


class _BinaryFile:
    """A file opened with 'rb'. Its lines are text, and `read` gives bytes that `struct` and NumPy accept."""

    def __init__(self, buffer: Any) -> None:
        self.buffer = buffer

    def __getattr__(self, name: str) -> Any:
        return getattr(self.buffer, name)

    def __enter__(self) -> "_BinaryFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.buffer.close()

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        return str(next(self.buffer), **_TEXT)

    def read(self, size: int = -1) -> bytes:
        return TextLikeBytes(self.buffer.read(size))

    def readline(self, size: int = -1) -> str:
        return str(self.buffer.readline(size), **_TEXT)

    def readlines(self) -> list[str]:
        return list(self)


def _open_file(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
    if "b" in mode:
        opened = open(file, mode, *arguments, **options)  # noqa: SIM115
        return _BinaryFile(opened) if "r" in mode else opened
    defaults = {} if "encoding" in options else {**_TEXT, "newline": None if "U" in mode else "\n"}
    return open(file, mode.replace("U", "") or "r", *arguments, **defaults | options)


def _open_gzip(filename: Any, mode: str = "rb", *arguments: Any, **options: Any) -> Any:
    opened = gzip.open(filename, mode, *arguments, **options)  # noqa: SIM115
    return _BinaryFile(opened) if mode in ("r", "rb") else opened


def _unpickle(file: Any, **options: Any) -> Any:
    binary = getattr(file, "buffer", file)
    start = binary.tell()
    try:
        return pickle.load(binary, **{"encoding": "utf-8", **options})
    except ValueError:  # Python 2 stored words and the bytes of arrays alike
        binary.seek(start)
        return pickle.load(binary, encoding="latin-1")


def _pickle(value: Any, file: Any, *arguments: Any, **options: Any) -> None:
    pickle.dump(value, getattr(file, "buffer", file), *arguments, **options)


class _Overlay(ModuleType):
    """A module with some names added or replaced."""

    def __init__(self, module: ModuleType, **names: Any) -> None:
        super().__init__(module.__name__)
        public = [name for name in vars(module) if not name.startswith("_")]
        vars(self).update(names, __wrapped__=module, __all__=[*getattr(module, "__all__", public), *names])

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)


def module(name: str, *, python_2: bool) -> ModuleType | None:
    """The module that `import name` gave in Python 2, or None where Python 3's will do."""
    if name in _RENAMED:
        return importlib.import_module(_RENAMED[name])
    if name in ("cPickle", "pickle"):
        return _Overlay(pickle, load=_unpickle, dump=_pickle)
    if name in ("cStringIO", "StringIO"):
        return _Overlay(io)
    if name == "itertools":
        return _Overlay(itertools, izip=zip, imap=map, ifilter=filter, izip_longest=itertools.zip_longest)
    if name == "sys":
        return _Overlay(sys, maxint=sys.maxsize, setdefaultencoding=lambda encoding: None)
    if name == "numpy" and python_2:
        return _Overlay(np, int=int, float=float, object=object)
    if name == "string":
        letters = {key: getattr(string, f"ascii_{key}") for key in ("letters", "lowercase", "uppercase")}
        return _Overlay(string, maketrans=str.maketrans, **letters)
    if name == "gzip" and python_2:
        return _Overlay(gzip, open=_open_gzip)
    return None


def _str_decode(text: str, encoding: str = "utf-8", errors: str = "strict") -> str:
    return text.encode(**_TEXT).decode(encoding, errors)


def _str_encode(text: str, *arguments: Any, **options: Any) -> bytes:
    return TextLikeBytes(text.encode(*arguments, **options))


def _str_translate(text: str, table: Any, deleted: str = "") -> str:
    kept = text.translate(dict.fromkeys(map(ord, deleted)))
    return kept if table is None else kept.translate(table)


def _sort(items: list[Any], cmp: Any = None, key: Any = None, reverse: bool = False) -> None:
    if cmp is None:
        items.sort(key=key, reverse=reverse)
    else:
        ordered = functools.cmp_to_key(cmp)
        items.sort(key=lambda item: ordered(key(item) if key else item), reverse=reverse)


def _sorted(items: Any, *arguments: Any, **options: Any) -> list[Any]:
    copy = list(items)
    _sort(copy, *arguments, **options)
    return copy


Methods = dict[str, tuple[Any, Callable[..., Any]]]  # by name: whose method it is, and what it does

_REMOVED_METHODS: Methods = {
    "iteritems": (Mapping, lambda mapping: iter(mapping.items())),
    "iterkeys": (Mapping, iter),
    "itervalues": (Mapping, lambda mapping: iter(mapping.values())),
    "viewitems": (Mapping, lambda mapping: mapping.items()),
    "viewkeys": (Mapping, lambda mapping: mapping.keys()),
    "viewvalues": (Mapping, lambda mapping: mapping.values()),
    "has_key": (Mapping, operator.contains),
    "next": (Iterator, next),
    "xreadlines": (io.IOBase | _BinaryFile, iter),
    "decode": (str, _str_decode),
}
_CHANGED_METHODS: Methods = {
    "items": (dict, lambda mapping: list(mapping.items())),
    "keys": (dict, list),
    "values": (dict, lambda mapping: list(mapping.values())),
    "encode": (str, _str_encode),
    "translate": (str, _str_translate),
    "sort": (list, _sort),
}


def methods(*, python_2: bool) -> Methods:
    """The methods to emulate: those that Python 3 removed, and with `python_2` those that it changed."""
    return _REMOVED_METHODS | _CHANGED_METHODS if python_2 else _REMOVED_METHODS


def _look_up_method(known: Methods, owner: Any, name: str) -> Any:
    """Look up `owner.name`: the emulation from `known`, unless the owner's type has a method of its own."""
    kind, function = known[name]
    its_own = not isinstance(owner, kind) or (name in _REMOVED_METHODS and hasattr(owner, name))
    if its_own or (name in _CHANGED_METHODS and type(owner).__module__ not in ("builtins", "collections")):
        return getattr(owner, name)
    return functools.partial(function, owner)


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) or (isinstance(value, np.ndarray) and value.dtype.kind in "iu")


def _divide(warned: set[int], left: Any, right: Any, in_place: bool = False) -> Any:
    """Python 2's `/`, which rounds down for whole numbers. It warns once for each line that loses a remainder."""
    if not (_is_whole(left) and _is_whole(right)):
        return _IN_PLACE["/"](left, right) if in_place else left / right
    caller = sys._getframe(1)
    if caller.f_lineno not in warned and np.any(left % right):
        warned.add(caller.f_lineno)
        logging.getLogger("rgm").warning(
            f"{caller.f_code.co_filename}:{caller.f_lineno}: '/' on whole numbers rounds down here, as in Python 2. "
            "Write '//' to say so, or add 'from __future__ import division' for fractions."
        )
    return _IN_PLACE["//"](left, right) if in_place else left // right


class _UnicodeMeta(type):
    """The metaclass of `unicode`: every `str` is an instance, and calling it decodes."""

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, str)

    def __call__(cls, value: Any = "", *encoding: str, **options: str) -> str:
        if isinstance(value, bytes):
            return value.decode(*encoding, **options)
        return _str_decode(value, *encoding, **options) if encoding or options else str(value)


def _filter(keep: Any, items: Any) -> Any:
    kept = list(filter(keep, items))
    if isinstance(items, str):
        return "".join(kept)
    return tuple(kept) if isinstance(items, tuple) else kept


def _print_to(file: IO[str], *values: Any, end: str = "\n") -> None:
    print(*values, file=file, end=end)


def _returning_list(function: Callable[..., Any]) -> Callable[..., list[Any]]:
    return lambda *arguments, **options: list(function(*arguments, **options))


def builtins_for(*, python_2: bool) -> dict[str, Any]:
    """The builtins for one file: with the names that Python 3 dropped, and with `python_2` the old meanings too."""
    dropped = {
        "xrange": range,
        "reduce": functools.reduce,
        "unicode": _UnicodeMeta("unicode", (), {}),
        "basestring": str,
        "long": int,
        "unichr": chr,
        "intern": sys.intern,
        "file": _open_file,
        "cmp": lambda left, right: int(left > right) - int(left < right),
        "reload": lambda module: module,
        "StandardError": Exception,
        "__print__": print,
        "__print_to__": _print_to,
        "__method__": functools.partial(_look_up_method, methods(python_2=python_2)),
    }
    changed = {
        "map": _returning_list(map),
        "zip": _returning_list(zip),
        "range": _returning_list(range),
        "filter": _filter,
        "sorted": _sorted,
        "open": _open_file,
        "__divide__": functools.partial(_divide, set()),
    }
    return vars(builtins) | dropped | (changed if python_2 else {})
