"""Reads a crate into a tree of modules, with what each one defines, imports and mentions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tools.layout.tokens import (
    CLOSERS,
    OPENERS,
    Token,
    after_group,
    after_visibility,
    text_at,
    tokenize,
    without_tests,
)

DEFINING_WORDS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}

RustPath = tuple[str, ...]


class Mention(NamedTuple):
    path: RustPath
    line: int

    is_reexport: bool = False


@dataclass(eq=False)
class Module:
    file: Path
    # Its children's files are here.
    folder: Path
    parent: "Module | None" = None
    # The path of the module whose file this is in, so an inline module counts as part of that file.
    place: RustPath = ()
    children: dict[str, "Module"] = field(default_factory=dict)
    defines: set[str] = field(default_factory=set)
    imports: dict[str, RustPath] = field(default_factory=dict)
    globs: list[RustPath] = field(default_factory=list)
    mentions: list[Mention] = field(default_factory=list)

    def walk(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


def read_crate(root_file: Path) -> Module:
    return read_file(Module(root_file, root_file.parent))


def read_file(module: Module) -> Module:
    return read_body(module, without_tests(list(tokenize(module.file.read_text()))))


def read_body(module: Module, tokens: list[Token]) -> Module:
    at = depth = 0
    while at < len(tokens):
        is_public = tokens[at].text == "pub"
        at = after_visibility(tokens, at)
        text, following = text_at(tokens, at), text_at(tokens, at + 1)
        if text == "mod" and text_at(tokens, at + 2) in (";", "{"):
            at = read_child(module, tokens, at)
        # `use<'a>` lists what an `impl Trait` captures.
        elif text == "use" and following != "<":
            at = read_use(module, tokens, at + 1, (), is_public)
        elif text.isidentifier():
            if depth == 0 and text in DEFINING_WORDS:
                module.defines.add(following)
            at = read_mention(module, tokens, at)
        else:
            depth += (text in OPENERS) - (text in CLOSERS)
            at += 1
    return module


def read_child(module: Module, tokens: list[Token], at: int) -> int:
    name = tokens[at + 1].text
    folder = module.folder / name
    if tokens[at + 2].text == "{":
        end = after_group(tokens, at + 2)
        inline = Module(module.file, folder, module, module.place)
        module.children[name] = read_body(inline, tokens[at + 3 : end - 1])
        return end
    files = [it for it in (folder.with_suffix(".rs"), folder / "mod.rs") if it.exists()]
    if not files:
        raise FileNotFoundError(
            f"{module.file}:{tokens[at].line}: module `{name}` has no file in its usual place"
        )
    module.children[name] = read_file(Module(files[0], folder, module, (*module.place, name)))
    return at + 3


def read_use(module: Module, tokens: list[Token], at: int, prefix: RustPath, is_public: bool) -> int:
    """Reads one branch of a `use` tree, and returns the index that follows it."""
    path = prefix
    while (text := text_at(tokens, at)) not in ("{", "}", ",", ";", "as", ""):
        is_own_prefix = text == "self" and path
        if text not in ("::", "$") and not is_own_prefix:
            path += (text,)
        at += 1
    if text == "{":
        while text_at(tokens, at) in ("{", ",") and text_at(tokens, at + 1) != "}":
            at = read_use(module, tokens, at + 1, path, is_public)
        return at + (1 if text_at(tokens, at) == "}" else 2)

    module.mentions.append(Mention(path, tokens[at - 1].line, is_public))
    if path[-1] == "*":
        module.globs.append(path[:-1])
    else:
        module.imports.setdefault(text_at(tokens, at + 1) if text == "as" else path[-1], path)
    return at + 2 * (text == "as")


def read_mention(module: Module, tokens: list[Token], start: int) -> int:
    path, at = [tokens[start].text], start + 1
    while text_at(tokens, at) == "::" and text_at(tokens, at + 1).isidentifier():
        path.append(tokens[at + 1].text)
        at += 2
    # A method, a field and an associated item are not looked up in the module.
    is_member = text_at(tokens, start - 1) in (".", "::", "fn") or (
        len(path) == 1 and text_at(tokens, at) == ":"
    )
    if not is_member:
        module.mentions.append(Mention(tuple(path), tokens[start].line))
    return at
