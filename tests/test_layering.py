"""Imports follow `LAYERS` and form no cycle. Lazy and TYPE_CHECKING imports count too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "skspeaker"

#: Each package or root module may import only those before it.
LAYERS = [
    *("_typing", "_jit", "_simd", "_persistence", "_estimator", "_mixture"),
    *("audio", "utils", "metrics", "base"),
    *("evaluation", "augment", "features", "verifiers", "fusion", "datasets"),
    *("backend", "calibration", "diarization", "curation", "decision"),
    *("_format_1", "__init__", "plots", "cli", "testing", "__main__"),
]


def get_module_name(path):
    parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


MODULE_PATHS = {get_module_name(path): path for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))}


def find_imports(path):
    """Return the modules of skspeaker that the file at `path` imports."""
    imported = set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            imported |= {name if name in MODULE_PATHS else node.module for name in names}
    return imported & MODULE_PATHS.keys()


IMPORTS = {module: find_imports(path) for module, path in MODULE_PATHS.items()}
EDGES = [(module, imported) for module in IMPORTS for imported in sorted(IMPORTS[module])]


def get_layer(module):
    return module.split(".")[1] if "." in module else "__init__"


def test_layers_list_every_package_and_root_module():
    assert set(map(get_layer, MODULE_PATHS)) == set(LAYERS)


def test_imports_point_to_earlier_layers():
    violations = [
        (module, imported)
        for module, imported in EDGES
        if LAYERS.index(get_layer(imported)) > LAYERS.index(get_layer(module))
    ]
    assert violations == []


def test_other_packages_are_imported_through_their_init():
    violations = [
        (module, imported)
        for module, imported in EDGES
        if get_layer(imported) != get_layer(module) and imported.count(".") > 1
    ]
    assert violations == []


def test_module_imports_have_no_cycle():
    TopologicalSorter(IMPORTS).prepare()  # raises CycleError, which lists the modules of one cycle
