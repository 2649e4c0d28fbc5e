"""Finds which file uses which, by following each name through re-exports to where it is defined."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tools.layout.modules import Mention, Module, RustPath

# Names that are being looked up, so that imports which lead to each other end.
Trail = frozenset[tuple[Module, str]]


class Target(NamedTuple):
    module: Module
    # False if the path names the module itself.
    is_item: bool


class Use(NamedTuple):
    user: RustPath
    used: RustPath
    file: Path
    mention: Mention


def uses(root: Module) -> Iterator[Use]:
    for module in root.walk():
        for mention in module.mentions:
            used = used_module(module, mention)
            if used is None or used.place == module.place:
                continue
            # A folder's mod.rs may pass on what its own files define, without depending on them.
            is_own = used.place[: len(module.place)] == module.place
            if not (mention.is_reexport and is_own):
                yield Use(module.place, used.place, module.file, mention)


def used_module(module: Module, mention: Mention) -> Module | None:
    target = resolve(module, mention.path, frozenset())
    # Importing a module uses nothing yet. The paths that go through it are mentions of their own.
    return target.module if target and target.is_item else None


def resolve(start: Module, path: RustPath, trail: Trail, wants_module: bool = False) -> Target | None:
    """None if the path leaves the crate."""
    module = start
    for index, name in enumerate(path):
        target = step(module, name, trail, wants_module or index < len(path) - 1)
        if target is None:
            # A macro may define a name, and `*` takes them all.
            is_unknown_here = index > 0 and name not in module.imports
            return Target(module, True) if is_unknown_here else None
        if target.is_item:
            return target
        module = target.module
    return Target(module, False)


def step(module: Module, name: str, trail: Trail, wants_module: bool) -> Target | None:
    if name == "self":
        return Target(module, False)
    if name == "super":
        return Target(module.parent or module, False)
    if name == "crate":
        return step(module.parent, name, trail, True) if module.parent else Target(module, False)

    # A module and a function may share a name, as after `mod load; pub use load::load;`.
    child = Target(module.children[name], False) if name in module.children else None
    if (child and wants_module) or (module, name) in trail:
        return child
    trail |= {(module, name)}
    if name in module.defines:
        return Target(module, True)
    if name in module.imports:
        return resolve(module, module.imports[name], trail, wants_module)
    return child or through_globs(module, name, trail, wants_module)


def through_globs(module: Module, name: str, trail: Trail, wants_module: bool) -> Target | None:
    for glob in module.globs:
        source = resolve(module, glob, trail, wants_module=True)
        if source and not source.is_item and (target := step(source.module, name, trail, wants_module)):
            return target
    return None
