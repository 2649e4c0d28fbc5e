"""Turns Rust source into tokens, without its comments, its literals' contents or its tests."""

import re
from collections.abc import Iterator
from typing import NamedTuple

TOKEN = re.compile(
    r"""
      (?P<skip>\s+|//[^\n]*)
    | (?P<comment>/\*)
    | (?P<literal>[bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | [bc]?"(?:\\.|[^"\\])*" | b?'(?:\\.[^']*|[^'\\])')
    | '\w+ | (?:r\#)?\w+ | :: | \.\.=? | .
    """,
    re.VERBOSE | re.DOTALL,
)
COMMENT_EDGE = re.compile(r"/\*|\*/")
OPENERS, CLOSERS = ("(", "[", "{"), (")", "]", "}")
# What may start an item. Anything else under an attribute is a field, an arm or a statement.
ITEM_WORDS = {
    "async",
    "const",
    "enum",
    "extern",
    "fn",
    "impl",
    "let",
    "static",
    "struct",
    "trait",
    "type",
    "unsafe",
}


class Token(NamedTuple):
    text: str
    line: int


def tokenize(source: str) -> Iterator[Token]:
    at, line = 0, 1
    while match := TOKEN.match(source, at):
        end = end_of_comment(source, at) if match["comment"] else match.end()
        if not (match["skip"] or match["comment"]):
            yield Token('""' if match["literal"] else match[0].removeprefix("r#"), line)
        line += source.count("\n", at, end)
        at = end


def end_of_comment(source: str, start: int) -> int:
    """Block comments nest."""
    depth = 0
    for edge in COMMENT_EDGE.finditer(source, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return len(source)


def text_at(tokens: list[Token], at: int) -> str:
    return tokens[at].text if 0 <= at < len(tokens) else ""


def after_group(tokens: list[Token], opener: int) -> int:
    """The index that follows the bracket which closes the one at `opener`."""
    depth = 0
    for at in range(opener, len(tokens)):
        depth += (tokens[at].text in OPENERS) - (tokens[at].text in CLOSERS)
        if depth == 0:
            return at + 1
    return len(tokens)


def after_visibility(tokens: list[Token], at: int) -> int:
    if text_at(tokens, at) != "pub":
        return at
    is_restricted = text_at(tokens, at + 1) == "(" and text_at(tokens, at + 2) in (
        "crate",
        "super",
        "self",
        "in",
    )
    return after_group(tokens, at + 1) if is_restricted else at + 1


def without_tests(tokens: list[Token]) -> list[Token]:
    """Drops whatever is compiled only for tests."""
    kept, at = [], 0
    while at < len(tokens):
        is_inner = text_at(tokens, at + 1) == "!"
        opener = at + 1 + is_inner
        if tokens[at].text == "#" and text_at(tokens, opener) == "[":
            end = after_group(tokens, opener)
            if is_for_tests("".join(it.text for it in tokens[opener + 1 : end - 1])):
                at = end_of_block(tokens, end) if is_inner else after_item(tokens, end)
                continue
        kept.append(tokens[at])
        at += 1
    return kept


def is_for_tests(attribute: str) -> bool:
    # This takes `test` among the conditions of `all`, but not within `not` or `any`.
    conditions = re.sub(r"(not|any)\([^()]*\)", "", attribute)
    return bool(
        re.fullmatch(r"(\w+::)*test(\(.*\))?|cfg\(test\)|cfg\(all\(([^()]*,)?test(,[^()]*)?\)\)", conditions)
    )


def end_of_block(tokens: list[Token], at: int) -> int:
    while at < len(tokens) and tokens[at].text not in CLOSERS:
        at = after_group(tokens, at) if tokens[at].text in OPENERS else at + 1
    return at


def after_item(tokens: list[Token], at: int) -> int:
    while text_at(tokens, at) == "#":
        at = after_group(tokens, at + 1)
    at = after_visibility(tokens, at)
    # An item's own commas, as in `fn f<A, B>`, do not end it.
    endings = (";",) if text_at(tokens, at) in ITEM_WORDS else (";", ",")
    while at < len(tokens) and (text := tokens[at].text) not in CLOSERS:
        at = after_group(tokens, at) if text in OPENERS else at + 1
        if text in endings or text == "{":
            break
    return at
