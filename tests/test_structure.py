"""Rules about the source as a whole."""

import ast
import graphlib
from collections import Counter
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]


def test_no_module_imports_itself_through_others():
    """Imports inside functions count, and so do those for type checkers."""
    graph = grimp.build_graph("chaos", "faults", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}

    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100


def test_each_class_name_is_used_once():
    files = [*ROOT.glob("chaos/**/*.py"), *ROOT.glob("faults/*.py")]
    statements = (node for file in files for node in ast.parse(file.read_bytes()).body)
    names = Counter(node.name.lstrip("_") for node in statements if isinstance(node, ast.ClassDef))

    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
