"""Finding a file's definitions, and cutting it into passages."""

import ast
import random
from pathlib import Path

import pytest

from orchestrator.search import outline
from orchestrator.search.outline import definitions, passages


def cut(path, text):
    return passages(path, text, {one.line for one in definitions(path, text)})


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("class A(B):\n    async def run(self):\n        x = 1\nLIMIT: int = 3", ["A", "run", "LIMIT"]),
        ("pub(crate) async fn read<T>(x: T) {\nstruct Page {", ["read", "Page"]),
        ("type Store interface {\nfunc (s *Store) Get(id int) error {", ["Store", "Get"]),
        ("export const load = async (id) => {\n  save(id) {\n  if (id) {\n  run(function () {", ["load", "save"]),
        ("public final class Box {\n  public List<String> names(int n) throws E {", ["Box", "names"]),
        ("static int *\nparse(char *s)\n{\n  while (s) {\n#define MAX 3", ["parse", "MAX"]),
        ("defmodule Shop.Cart do\n  def self.total\n(defn add [a]", ["Cart", "total", "add"]),
        ("CREATE TABLE orders (\n    type of the thing that it holds", ["orders"]),
    ],
)
def test_definitions_are_found_in_many_languages(text, names):
    assert [one.name for one in definitions("file", text)] == names


FUNCTIONS = {
    "a.py": '# Why.\n@route(\n    "/",\n)\ndef total(\n    cart,\n):\n    q = """\nSELECT 1\n"""\n# old()\n    run(q)',
    "a.go": "// Total sums.\nfunc (c *Cart) Total(\n\tn int,\n) int {\n\tq := `\nSELECT 1\n`\n\n\treturn n\n}",
    "a.rs": "/// Sums.\n#[cold]\npub fn total<'a, T>(x: &'a T)\nwhere\n    T: Sum,\n{\n    say(\"\none\n\", '\"');\n}",
    "a.ts": "/**\n * Sums.\n */\nexport const total = (cart: Cart) => {\n  return `\n${cart}\n`\n}",
    "a.c": "/* Sums. */\nint total(int n)\n{\n#ifdef X\n    n++;\n#endif\n    return n;\n}",
    "a.rb": "# Sums.\ndef total\n  1\nrescue Error\n  2\nend",
}


@pytest.mark.parametrize("path", FUNCTIONS)
def test_a_passage_is_a_whole_function_with_its_comment(path):
    functions = [FUNCTIONS[path].replace("otal", f"otal{number}") for number in range(3)]
    lines = (text := "\n\n".join(functions)).split("\n")
    assert ["\n".join(lines[number] for number in one.lines).strip() for one in cut(path, text)] == functions


def test_functions_are_whole_where_pythons_parser_says_they_are():
    checked = 0
    for path in Path(outline.__file__).parent.glob("*.py"):
        found = cut(path.name, text := path.read_text())
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.FunctionDef) and node.end_lineno - node.lineno < 25:
                assert any({node.lineno - 1, node.end_lineno - 1} <= set(one.lines) for one in found), node.name
                checked += 1
    assert checked > 30


def test_a_long_function_is_cut_between_statements_and_each_part_knows_its_heads():
    text = "class Shop:\n    def run(self):\n" + "        if open:\n            sell()\n" * 300
    parts = [one for one in cut("a.py", text) if one.lines.start > 1]
    assert len(parts) > 5
    assert all(one.heads[:2] == (0, 1) and one.lines.start % 2 == 0 for one in parts)


@pytest.mark.parametrize("path", ["a.py", "a.rs", "a.md"])
def test_any_text_is_cut_into_passages_that_hold_each_line_once(path):
    pieces = ["def a():", "class B:", "}", '"""', "`", "/* ", "# c", "@d", "", "x" * 900, 'r#"', "\f"]
    for seed in range(60):
        chance = random.Random(seed)
        lines = [" " * chance.randrange(6) + chance.choice(pieces) for _ in range(chance.randrange(1, 90))]
        assert [number for one in cut(path, "\n".join(lines)) for number in one.lines] == list(range(len(lines)))
