"""Saying what to install where an optional part of rgm lacks its library."""

from importlib.util import find_spec


def require_extra(part: str, extra: str, *modules: str) -> None:
    """Raise `ModuleNotFoundError` unless the modules are installed that `part` needs, which `extra` brings."""
    for module in modules:
        if find_spec(module) is None:
            raise ModuleNotFoundError(
                f"{part} needs {module}. Install it with: pip install 'rgm[{extra}]'", name=module
            )
