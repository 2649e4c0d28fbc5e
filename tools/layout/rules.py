"""The rules of the layout. Each yields a sentence for every place that breaks it."""

import graphlib
import itertools
import os
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tools.layout.imports import Use, uses
from tools.layout.modules import Module, RustPath, read_crate

SOURCE_SUFFIXES = (".rs", ".py", ".js")
# These hold what is built or found, not what is written.
IGNORED_FOLDERS = {"target", "corpus", "artifacts", "__pycache__"}

# The contents of order.toml, or of a Cargo.toml.
Table = dict[str, Any]


def check(root: Path, order: Table) -> Iterator[str]:
    members = read_manifest(root)["workspace"]["members"]
    manifests = {crate: read_manifest(root / crate) for crate in members}
    yield from crate_order(manifests, order["crates"])
    yield from confined_libraries(manifests, order["confined"])
    for crate in members:
        try:
            yield from check_modules(root, crate, order["modules"].get(crate))
        except FileNotFoundError as error:
            yield str(error)
    yield from crowded_folders(root, order["most_files"])


def check_modules(root: Path, crate: str, listed: list[str] | None) -> Iterator[str]:
    files = [it for name in ("lib.rs", "main.rs") if (it := root / crate / "src" / name).exists()]
    for file in files:
        module = read_crate(file)
        found = [use._replace(file=use.file.relative_to(root)) for use in uses(module)]
        yield from cycles(crate, found)
        # If a crate has both files, the order is that of its library.
        if listed and file == files[0]:
            yield from module_order(crate, module, found, listed)


def read_manifest(folder: Path) -> Table:
    return tomllib.loads((folder / "Cargo.toml").read_text())


def dependencies(manifest: Table, *kinds: str) -> set[str]:
    """Packages' real names, on every platform."""
    tables = [it.get(kind, {}) for it in (manifest, *manifest.get("target", {}).values()) for kind in kinds]
    entries = (entry for table in tables for entry in table.items())
    return {spec.get("package", name) if isinstance(spec, dict) else name for name, spec in entries}


def crate_order(manifests: dict[str, Table], lines: list[list[str]]) -> Iterator[str]:
    line_of = {crate: number for number, line in enumerate(lines) for crate in line}
    yield from mismatches("the workspace", set(manifests), set(line_of))
    listed = [crate for crate in manifests if crate in line_of]
    for user, used in itertools.permutations(listed, 2):
        needed = dependencies(manifests[user], "dependencies", "build-dependencies")
        if manifests[used]["package"]["name"] in needed and line_of[used] >= line_of[user]:
            yield f"{user}/Cargo.toml: `{user}` uses `{used}`, which is not on an earlier line of order.toml"


def confined_libraries(manifests: dict[str, Table], owners: dict[str, str]) -> Iterator[str]:
    """Code can name only a library that its manifest lists."""
    for crate, manifest in manifests.items():
        needed = dependencies(manifest, "dependencies", "build-dependencies", "dev-dependencies")
        for library, owner in owners.items():
            if library in needed and crate != owner:
                yield f"{crate}/Cargo.toml: only `{owner}` may use `{library}`"


def module_order(crate: str, root: Module, found: list[Use], listed: list[str]) -> Iterator[str]:
    present = {name for name, child in root.children.items() if child.place}
    yield from mismatches(f"{crate}/src", present, set(listed))
    for use in first_of_each(found):
        user, used = ("".join(it[:1]) for it in (use.user, use.used))
        if user in listed and used in listed and listed.index(used) > listed.index(user):
            yield f"{describe(use)}, but `{used}` comes after `{user}` in order.toml"


def mismatches(place: str, present: set[str], listed: set[str]) -> Iterator[str]:
    if unlisted := sorted(present - listed):
        yield f"{place}: order.toml does not list {', '.join(unlisted)}"
    if absent := sorted(listed - present):
        yield f"{place}: order.toml lists {', '.join(absent)}, which it does not have"


def first_of_each(found: list[Use]) -> list[Use]:
    """One use for each pair of files."""
    first: dict[tuple[RustPath, RustPath], Use] = {}
    for use in found:
        first.setdefault((use.user, use.used), use)
    return list(first.values())


def cycles(crate: str, found: list[Use]) -> Iterator[str]:
    """Within a folder, each subfolder counts as one module, and so does the folder's own mod.rs."""
    graphs: dict[RustPath, dict[RustPath, dict[RustPath, Use]]] = defaultdict(lambda: defaultdict(dict))
    for use in found:
        depth = len(os.path.commonprefix([use.user, use.used]))
        graphs[use.user[:depth]][use.user[: depth + 1]].setdefault(use.used[: depth + 1], use)

    for graph in graphs.values():
        while steps := find_cycle(graph):
            names = " -> ".join("::".join((crate, *user)) for user, _ in [*steps, steps[0]])
            # Taking this cycle's steps away shows any others.
            places = (f"\n    {describe(graph[user].pop(used))}" for user, used in steps)
            yield f"import cycle: {names}{''.join(places)}"


def find_cycle(graph: dict[RustPath, dict[RustPath, Use]]) -> list[tuple[RustPath, RustPath]]:
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        # It lists each module before the one that uses it.
        return list(itertools.pairwise(reversed(error.args[1])))
    return []


def describe(use: Use) -> str:
    return f"{use.file}:{use.mention.line} uses {'::'.join(use.mention.path)}"


def crowded_folders(root: Path, most: int) -> Iterator[str]:
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = sorted(
            it for it in subfolders if it not in IGNORED_FOLDERS and not it.startswith(".")
        )
        count = sum(name.endswith(SOURCE_SUFFIXES) for name in files)
        if count > most:
            yield f"{Path(folder).relative_to(root)}: {count} source files, where {most} is the most"
