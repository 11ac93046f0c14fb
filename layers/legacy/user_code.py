"""Running a config, its provider and the modules beside them, without leaving a trace in the interpreter.

Each of these files gets an `__import__` of its own. So `paddle` means ours whenever they ask, however late, and two
configs can each have a `provider.py`.
"""

import ast
import builtins
import importlib
import linecache
import re
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, module_from_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from rgm.errors import ConfigError, RgmError, suggest
from rgm.layers.legacy import idioms, paddle, syntax

_USES_PADDLE = re.compile(r"^[ \t]*(?:from|import)[ \t]+paddle\b", re.MULTILINE)
_STAR_IMPORT = re.compile(r"^from[ \t]+(\w+)[ \t]+import[ \t]*\*", re.MULTILINE)
_PYTHON_2_NAMES = re.compile(
    r"'(xrange|unicode|basestring|long|reduce|cPickle|c?StringIO|iter(items|keys|values)|has_key|execfile|raw_input"
    r"|apply|urllib2|commands|maketrans|letters|lowercase|uppercase)'|bytes-like object|not supported between"
    r"|'(map|zip|filter|range|dict_keys|dict_values|dict_items)'|Missing parentheses|must be parenthesized"
)
_INTERPRETER = threading.RLock()  # there is one sys.path and one sys.modules


class UserCode:
    """The Python files of one config. It runs them, with modules and a search path apart from the interpreter's."""

    def __init__(self, config: Path) -> None:
        self.config = config
        self.folders = list(dict.fromkeys([str(Path.cwd()), str(config.parent.resolve())]))
        self.modules: dict[str, ModuleType] = {}
        self._libraries: set[str] = set()  # top-level names that proved not to be the user's
        self._paddle = paddle.modules()
        self._legacy: dict[str, bool] = {}  # for each file that has run, whether it had Python 2's idioms
        self._host_path = list(sys.path)
        self._path = [*sys.path, *self.folders]

    def run_config(self) -> None:
        """Execute the config file. Any exception becomes a `ConfigError` at the user's line."""
        module = ModuleType("__config__")
        with self.running(ConfigError):
            self.modules[module.__name__] = sys.modules[module.__name__] = module
            if self._uses_paddle(str(self.config)):
                vars(module).update(paddle.predefined())
            self._execute(module, str(self.config), inherited=False)

    def provider_module(self, name: str) -> ModuleType:
        """Import a provider's module: the user's own, or else an installed one. Call this while `running`."""
        if module := self._user_module(name, self.folders, inherited=False, first=True):
            return module
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
        beside = sorted({file.stem for folder in self.folders for file in Path(folder).glob("*.py")})
        raise ConfigError(f"there is no module '{name}' in {' or '.join(self.folders)}. {suggest(name, beside)}")

    @contextmanager
    def running(self, failure: type[RgmError], doing: str = "") -> Iterator[None]:
        """A context for calling the user's code, in which libraries such as `pickle` can see the user's modules.

        Args:
            failure: What an exception is raised again as, with the user's part of the traceback. A `ConfigError` stays
                one.
            doing: Ends the line 'while ...' of the message.
        """
        with _INTERPRETER:
            shown = {name: module for name, module in self.modules.items() if name not in sys.modules} | self._paddle
            hidden = {name: sys.modules[name] for name in shown if name in sys.modules}
            path, sys.path = sys.path, self._path
            sys.modules.update(shown)
            try:
                yield
            except Exception as error:
                kind = ConfigError if isinstance(error, ConfigError) else failure
                raise kind(self._explain(error, doing)) from None
            finally:
                self._path, sys.path = sys.path, path
                for name, module in (self.modules | self._paddle).items():
                    if sys.modules.get(name) is module:
                        del sys.modules[name]
                sys.modules.update(hidden)

    def is_located(self, error: RgmError) -> bool:
        """Whether an error's message already starts with one of the user's files."""
        return str(error).startswith(tuple(f"{filename}:" for filename in self._legacy))

    @property
    def is_legacy(self) -> bool:
        """Whether the config, which has run, uses the `paddle` names."""
        return self._legacy.get(str(self.config), False)

    def _execute(self, module: ModuleType, filename: str, inherited: bool) -> None:
        """Run a file as `module`, with Python 2's idioms if it uses `paddle` or has `inherited` them."""
        legacy = self._legacy[filename] = inherited or self._uses_paddle(filename)
        source = _source(filename)
        linecache.checkcache(filename)
        names, python_2 = dict(vars(builtins)), False
        if legacy:
            tree = syntax.parse(source, filename)
            python_2 = not syntax.is_python_3(tree)
            tree = syntax.redirect(tree, idioms.methods(python_2=python_2), division=python_2)
            names = idioms.builtins_for(python_2=python_2)
        else:
            tree = ast.parse(source, filename)
        folders = list(dict.fromkeys([str(Path(filename).parent.resolve()), *self.folders]))
        names["__import__"] = partial(self._import, self.folders if module.__package__ else folders, legacy, python_2)
        vars(module).update(__file__=filename, __builtins__=names)
        exec(compile(tree, filename, "exec", dont_inherit=True), vars(module))

    def _uses_paddle(self, filename: str) -> bool:
        """Whether a file imports the `paddle` names, itself or with all the names of a module beside it."""
        source = _source(filename)
        folders = [str(Path(filename).parent), *self.folders, str(Path(filename).resolve().parent.parent)]
        starred = (Path(folder, f"{name}.py") for name in _STAR_IMPORT.findall(source) for folder in folders)
        return bool(_USES_PADDLE.search(source)) or any(
            file.is_file() and _USES_PADDLE.search(_source(str(file))) for file in starred
        )

    def _import(
        self,
        folders: list[str],
        legacy: bool,
        python_2: bool,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """A user's file's `__import__`: `paddle`, then Python 2's modules, then the user's own, then libraries."""
        package = (globals or {}).get("__package__")
        if level:
            name = resolve_name("." * level + name, package)
        top = name.partition(".")[0]
        if top == "paddle":
            if name not in self._paddle:
                raise ConfigError(f"rgm has no module '{name}'. {suggest(name, self._paddle)}")
            return self._paddle[name if fromlist else top]
        # Compiled code imports through its caller's builtins too, with an empty list, and then reads sys.modules.
        if legacy and fromlist != [] and (old := idioms.module(name, python_2=python_2)):
            return old
        if python_2 and package and not level and self._user_module(f"{package}.{top}", folders, legacy):
            name, top = f"{package}.{name}", f"{package}.{top}"
        if (module := self._user_module(name, folders, legacy)) is None:
            library = builtins.__import__(name, {}, {}, fromlist or ())
            self._libraries.add(top)
            return library
        for part in fromlist or ():
            if hasattr(module, "__path__") and not hasattr(module, part):
                self._user_module(f"{name}.{part}", folders, legacy)
        return module if fromlist else self.modules[top]

    def _user_module(self, name: str, folders: list[str], inherited: bool, first: bool = False) -> ModuleType | None:
        """Import the user's module of this name, or return None for a library's. With `first` it may shadow one."""
        if name in self.modules:
            return self.modules[name]
        parent_name, _, last = name.rpartition(".")
        if parent_name:
            parent = self._user_module(parent_name, folders, inherited, first)
            spec = PathFinder.find_spec(last, list(parent.__path__)) if parent and hasattr(parent, "__path__") else None
        else:
            parent, spec = None, self._find(name, folders, first)
        if spec is None or not (spec.origin is None or isinstance(spec.loader, SourceFileLoader)):
            return None
        module = self.modules[name] = module_from_spec(spec)
        module.__name__, module.__package__ = name, name if hasattr(module, "__path__") else parent_name
        sys.modules.setdefault(name, module)
        try:
            if spec.origin:
                self._execute(module, _relative_to_cwd(spec.origin), inherited)
        except BaseException:
            if sys.modules.get(name) is self.modules.pop(name):
                del sys.modules[name]
            raise
        if parent:
            setattr(parent, last, module)
        return module

    def _find(self, name: str, folders: list[str], first: bool) -> ModuleSpec | None:
        """Locate a top-level module of the user's. An installed single file counts if it uses `paddle`."""
        is_library = name in self._libraries or (name in sys.stdlib_module_names and name in sys.modules)
        if name == "rgm" or (is_library and not first):
            return None
        added = [str(Path(folder).resolve()) for folder in sys.path if folder not in self._host_path]
        for folder in (*folders, *added):
            sys.path_importer_cache.pop(folder, None)  # its listing may be older than the user's files
        near = PathFinder.find_spec(name, [*folders, *added])
        if near and near.origin and not _is_installed(near.origin):
            return near
        far = PathFinder.find_spec(name, self._host_path)
        if far and far.origin:
            return far if far.origin.endswith(f"{name}.py") and self._uses_paddle(far.origin) else None
        return near if near and not near.origin and name not in sys.modules else None

    def _explain(self, error: Exception, doing: str) -> str:
        """The message for an exception: its place, its cause, the user's frames and perhaps a hint."""
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in self._legacy]
        if isinstance(error, RgmError):
            located = not frames or self.is_located(error)
            return str(error) if located else f"{frames[-1].filename}:{frames[-1].lineno}: {error}"
        problem = f"{type(error).__name__}: {error}".removesuffix(": ")
        if isinstance(error, SyntaxError) and error.filename in self._legacy:
            frames.append(traceback.FrameSummary(error.filename, error.lineno, "<module>"))
            problem = f"{type(error).__name__}: {error.msg}"
        lines = [f"{frames[-1].filename}:{frames[-1].lineno}: {problem}" if frames else problem]
        if doing:
            lines.append(f"  while {doing}")
        for frame in frames[-12:]:
            lines += [f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}', f"    {frame.line}"]
        return "\n".join(lines + _hint(error, bool(frames) and self._legacy[frames[-1].filename]))


def _hint(error: Exception, legacy: bool) -> list[str]:
    is_python_2 = bool(_PYTHON_2_NAMES.search(str(error)))
    if isinstance(error, NameError) and error.name and not is_python_2:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if (nearest := suggest(error.name, [*frame.f_globals, *frame.f_locals])).startswith("Did"):
            return [nearest]
    dropped = isinstance(error, AttributeError) and isinstance(error.obj, ModuleType | str | bytes | dict | list)
    if is_python_2 or (legacy and (dropped or isinstance(error, SyntaxError | ImportError | NameError))):
        reach = "not all" if legacy else "only in files that import from paddle, and the modules beside them"
        return [f"Hint: if this is Python 2, write it as Python 3. rgm accepts common Python 2 idioms, but {reach}."]
    return []


def _source(filename: str) -> str:
    data = Path(filename).read_bytes()
    try:
        return decode_source(data)
    except (SyntaxError, UnicodeDecodeError) as error:
        raise ConfigError(f"{filename} is not Python source in UTF-8: {error}") from None


def _is_installed(filename: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(filename).parts[-3:])


def _relative_to_cwd(filename: str) -> str:
    path = Path(filename)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else filename
