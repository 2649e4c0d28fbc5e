"""Each rule of the layout fails on a small workspace that breaks it, and only there."""

import pytest

from tools.layout.rules import check

ORDER = {"crates": [["low", "peer"], ["high"]], "most_files": 14, "modules": {}, "confined": {"ort": "low"}}
TWO = {"lib.rs": "mod a; mod b;", "b.rs": "use crate::a::A; pub struct B;"}
FOLDERS = {
    "lib.rs": "mod a; mod b;",
    "a/mod.rs": "pub mod one; pub mod two;",
    "a/one.rs": "pub struct One;",
    "b.rs": "pub mod three; pub mod four;",
    "b/three.rs": "use crate::a::one::One;",
    "b/four.rs": "pub struct Four;",
}


@pytest.fixture
def findings(tmp_path):
    """Checks a workspace whose crate `high` has these files. `needs` adds to each crate's manifest."""

    def run(files=None, needs=None, **order):
        tree = {"Cargo.toml": '[workspace]\nmembers = ["low", "peer", "high"]'}
        for crate in ("low", "peer", "high"):
            tree[f"{crate}/Cargo.toml"] = f'[package]\nname = "x-{crate}"\n{(needs or {}).get(crate, "")}'
            tree[f"{crate}/src/lib.rs"] = ""
        tree |= {f"high/src/{name}": text for name, text in (files or {}).items()}
        for name, text in tree.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return list(check(tmp_path, ORDER | order))

    return run


def members(finding):
    return set(finding.splitlines()[0].removeprefix("import cycle: ").split(" -> "))


@pytest.mark.parametrize(
    "source",
    [
        "use crate::b::B;",
        "use super::b::B as Other;",
        "use crate::{a::{self, A}, b::{B,},};",
        "use crate::b::*;",
        "use crate::b; fn f() { b::B::new(); }",
        "use crate::b::{self as other}; fn f(_: other::B) {}",
        "fn f() -> Vec<crate::b::B> {}",
        "fn f() { for _ in 0..crate::b::COUNT {} }",
        "fn f() { use crate::b::B; }",
        "pub use crate::b::B;",
        "mod inner { use super::super::b::B; }",
        "macro_rules! make { () => { $crate::b::B } }",
        "use crate::b::MadeByAMacro;",
        "#[cfg(not(test))] use crate::b::B;",
        "#[cfg(any(unix, test))] use crate::b::B;",
        "#[cfg(test)] mod tests {} use crate::b::B;",
        "struct S { #[cfg(test)] a: u8, b: crate::b::B }",
        """fn f<'a>(_: &'a str) { ('"', '\\'', "\\"", r#"a " b"#); crate::b::B; }""",
        "fn f<'a>() -> impl Sized + use<'a> { crate::b::B }",
    ],
)
def test_every_way_to_name_a_module_closes_a_cycle(findings, source):
    [finding] = findings(TWO | {"a.rs": f"pub struct A;\n{source}"})
    assert members(finding) == {"high::a", "high::b"}
    assert "high/src/a.rs:2 uses" in finding and "high/src/b.rs:1 uses crate::a::A" in finding


@pytest.mark.parametrize(
    "source",
    [
        "/// See [`crate::b::B`].",
        "/* /* nested */ crate::b::B */",
        'const TEXT: &str = "crate::b::B";',
        'const TEXT: &str = r#"" crate::b::B"#;',
        "pub(in crate::b) struct Seen;",
        "#[cfg(test)] use crate::b::B;",
        "#[cfg(test)] mod tests { use crate::b::B; }",
        "#[cfg(test)] mod in_a_file_of_its_own;",
        "#[cfg(all(test, not(loom)))] #[inline] pub(crate) fn f<X, Y>() { crate::b::B; }",
        "#[tokio::test(start_paused = true)] async fn f() { crate::b::B; }",
        "mod helpers { #![cfg(test)] use crate::b::B; }",
        "use other::b::B; fn f(b: B) { b.b(); }",
    ],
)
def test_comments_texts_and_tests_close_none(findings, source):
    assert findings(TWO | {"a.rs": f"pub struct A;\n{source}"}) == []


@pytest.mark.parametrize(
    ("root", "source"),
    [
        ("pub use b::B;", "use crate::B;"),
        ("pub(crate) use self::b::B as Renamed;", "fn f(_: crate::Renamed) {}"),
        ("pub use b::*;", "use super::B;"),
        ("pub use b::B;", "use super::*; fn f(_: B) {}"),
        ("pub use b::b;", "use crate::b; fn f() { b() }"),
    ],
)
def test_a_name_is_followed_through_reexports(findings, root, source):
    files = {"lib.rs": f"mod a; mod b; {root}", "a.rs": f"pub struct A; {source}"}
    [finding] = findings(files | {"b.rs": "use crate::a::A; pub struct B; pub fn b() {}"})
    assert members(finding) == {"high::a", "high::b"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a/two.rs": "use super::one::One;"}, None),
        # No two files use each other here, but their folders do.
        ({"a/two.rs": "use crate::b::four::Four;"}, {"high::a", "high::b"}),
        (
            {"a/one.rs": "use super::two::Two; pub struct One;", "a/two.rs": "use super::one::One;"},
            {"high::a::one", "high::a::two"},
        ),
        (
            {
                "a/mod.rs": "pub mod one; mod two; pub use two::Two; struct Own;",
                "a/two.rs": "use super::Own;",
            },
            None,
        ),
        (
            {
                "a/mod.rs": "pub mod one; mod two; pub use two::Two; struct Own(Two);",
                "a/two.rs": "use super::Own;",
            },
            {"high::a", "high::a::two"},
        ),
    ],
)
def test_cycles_are_found_at_every_level(findings, files, expected):
    assert list(map(members, findings(FOLDERS | files))) == ([expected] if expected else [])


def test_a_module_that_cannot_be_read_is_a_finding(findings):
    [finding] = findings({"lib.rs": '#[path = "elsewhere.rs"] mod a;', "elsewhere.rs": ""})
    assert "module `a` has no file in its usual place" in finding


def test_a_long_cycle_is_found(findings):
    files = {f"{user}.rs": f"pub struct It(crate::{used}::It);" for user, used in ["ab", "bc", "ca"]}
    [finding] = findings(files | {"lib.rs": "mod a; mod b; mod c;"})
    assert members(finding) == {"high::a", "high::b", "high::c"}


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        (["a", "b"], []),
        (
            ["b", "a"],
            ["high/src/b/three.rs:1 uses crate::a::one::One, but `a` comes after `b` in order.toml"],
        ),
        (["a"], ["high/src: order.toml does not list b"]),
        (["a", "b", "c"], ["high/src: order.toml lists c, which it does not have"]),
    ],
)
def test_a_folder_uses_only_earlier_ones(findings, listed, expected):
    assert findings(FOLDERS | {"a/two.rs": ""}, modules={"high": listed}) == expected


@pytest.mark.parametrize(
    ("crate", "needs", "complaint"),
    [
        ("high", "[dependencies]\nx-low.workspace = true", None),
        ("low", "[dev-dependencies]\nx-high.workspace = true", None),
        ("low", "[dependencies]\nx-high.workspace = true", "`low` uses `high`"),
        ("low", "[target.'cfg(unix)'.dependencies]\nx-peer.workspace = true", "`low` uses `peer`"),
        ("low", "[dependencies]\nort = '2'", None),
        ("high", "[dependencies]\nort.workspace = true", "only `low` may use `ort`"),
        ("high", "[dev-dependencies]\nruntime = { package = 'ort' }", "only `low` may use `ort`"),
    ],
)
def test_a_crate_uses_only_what_it_may(findings, crate, needs, complaint):
    found = findings(needs={crate: needs})
    assert [complaint in it for it in found] == ([True] if complaint else [])


def test_every_crate_is_in_the_order(findings):
    assert findings(crates=[["low"], ["high"]]) == ["the workspace: order.toml does not list peer"]


@pytest.mark.parametrize(
    ("count", "expected"), [(14, []), (15, ["high/src/many: 15 source files, where 14 is the most"])]
)
def test_a_folder_holds_about_a_dozen_files(findings, count, expected):
    assert findings({f"many/{number}.rs": "" for number in range(count)} | {"many/data.json": ""}) == expected
