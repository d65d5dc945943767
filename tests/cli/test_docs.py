"""Runs the Python snippets of each documentation page, and checks the results that their comments state."""

import ast
import io
import re
import tokenize
from contextlib import suppress

import pytest
from run_helpers import ROOT, skip_if_hub_unavailable

SNIPPETS_BY_PAGE = {
    page.relative_to(ROOT).as_posix(): snippets
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if (snippets := re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text("utf-8")))
}


def parse_expected_results(snippet):
    """Returns the value of each comment in `snippet` that is a Python literal, by line number."""
    expected_results = {}
    for token in tokenize.generate_tokens(io.StringIO(snippet).readline):
        if token.type == tokenize.COMMENT:
            with suppress(SyntaxError, TypeError, ValueError):
                expected_results[token.start[0]] = ast.literal_eval(token.string.removeprefix("#").strip())
    return expected_results


def run_snippet(snippet, page, namespace):
    """Executes `snippet` in `namespace`, and asserts the result that each literal comment states.

    A comment states the value of the expression or assignment that ends on its line. After `print(value)`,
    it states `value`.
    """
    expected_results = parse_expected_results(snippet)
    checked_lines = set()

    def check_result(actual, line_number):
        assert actual == expected_results[line_number], f"{page}: {snippet.splitlines()[line_number - 1]}"
        checked_lines.add(line_number)
        return actual

    def wrap_in_check(expression, line_number):
        return ast.Call(ast.Name("_check_result"), [expression, ast.Constant(line_number)])

    tree = ast.parse(snippet)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr | ast.Assign) and node.end_lineno in expected_results:
            match node.value:
                case ast.Call(func=ast.Name("print"), args=[argument]):
                    node.value.args = [wrap_in_check(argument, node.end_lineno)]
                case expression:
                    node.value = wrap_in_check(expression, node.end_lineno)
    namespace["_check_result"] = check_result
    exec(compile(ast.fix_missing_locations(tree), page, "exec"), namespace)
    assert checked_lines == set(expected_results), f"{page}: a literal comment follows no executed expression"


@pytest.mark.parametrize("page", SNIPPETS_BY_PAGE)
def test_snippets_run_and_return_the_stated_results(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    with skip_if_hub_unavailable():
        for snippet in SNIPPETS_BY_PAGE[page]:
            run_snippet(snippet, page, namespace)


@pytest.mark.parametrize(
    "template",
    ["1 + 1  # {}", "total = 1 + 1  # {}", "print(1 + 1)  # {}", "for n in [1]:\n    n + 1  # {}"],
)
def test_incorrect_stated_result_fails(template):
    run_snippet(template.format(2), "page.md", {})
    with pytest.raises(AssertionError, match="# 3"):
        run_snippet(template.format(3), "page.md", {})


def test_stated_result_that_is_never_checked_fails():
    with pytest.raises(AssertionError, match="follows no executed expression"):
        run_snippet("for n in []:\n    n  # 1", "page.md", {})
