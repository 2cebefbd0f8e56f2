"""Static analysis of import statements. No module is executed."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path


@dataclass(frozen=True)
class Import:
    """`from module import member as alias`. For `import module`, `member` is empty."""

    module: str
    member: str
    alias: str


def get_top_level_package(module: str) -> str:
    """Return the first component of a dotted module name."""
    return module.partition(".")[0]


def find_module_file(module: str) -> Path | None:
    """Return the file from which `module` was or would be loaded, or None if it has none."""
    loaded_file = getattr(sys.modules.get(module), "__file__", None)
    if loaded_file:
        return Path(loaded_file)
    return _find_location(module)[0]


@cache
def parse_imports(source: bytes, package: str) -> list[Import]:
    """Return the imports of `source`, including those inside functions but not those under `TYPE_CHECKING`.

    Relative imports are resolved against `package`. A file that does not compile has no imports.
    """
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return []
    imports = []
    for node in _walk_statements(tree):
        if isinstance(node, ast.Import):
            imports += [Import(name.name, "", name.asname or name.name) for name in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) * bool(package):
            module = resolve_name("." * node.level + (node.module or ""), package)
            imports += [Import(module, name.name, name.asname or name.name) for name in node.names]
    return imports


def _find_location(module: str) -> tuple[Path | None, list[str]]:
    """Return a module's file and its submodule directories. A namespace package has only the latter."""
    parent = module.rpartition(".")[0]
    if module in sys.modules:
        spec = getattr(sys.modules[module], "__spec__", None)
    elif not parent:
        spec = find_spec(module)
    else:
        # A dotted name would make the finder look up the parent of a namespace package in `sys.modules`.
        spec = PathFinder.find_spec(module.rpartition(".")[2], _find_location(parent)[1])
    if spec is None:
        return None, []
    file = Path(spec.origin) if spec.origin and spec.has_location else None
    return file, list(spec.submodule_search_locations or ())


def _walk_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the statements under `node` at any depth, except `if TYPE_CHECKING` blocks."""
    for child in ast.iter_child_nodes(node):
        is_typing_only = isinstance(child, ast.If) and ast.unparse(child.test).endswith("TYPE_CHECKING")
        if not is_typing_only and not isinstance(child, ast.expr):
            yield child
            yield from _walk_statements(child)
