"""Taking examples out of the manual's pages, and running them."""

import re
import subprocess
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
INLINE = "inline"
_FENCED = re.compile(r"^ *(`{3,}|~{3,})([^\n]*)\n(.*?)^ *\1 *$", re.MULTILINE | re.DOTALL)
_SPAN = re.compile(r"`([^`]+)`")


@dataclass(frozen=True)
class Example:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    def replacing(self, literal, ours):
        assert literal in self.text, f"{self} no longer has {literal!r}"
        return replace(self, text=self.text.replace(literal, str(ours)))

    def split(self, marker):
        """The lines before the one that has `marker`, and the rest."""
        lines = self.text.splitlines(keepends=True)
        at = next(index for index, line in enumerate(lines) if marker in line)
        rest = replace(self, line=self.line + at, text="".join(lines[at:]))
        return replace(self, text="".join(lines[:at])), rest

    def compiled(self, mode):
        """So that a traceback shows the page's own lines."""
        return compile("\n" * (self.line - 1) + self.text, str(ROOT / self.page), mode)

    def run(self, **names):
        """Run it as Python, given the names that it takes for granted. Return all its names."""
        exec(self.compiled("exec"), names)
        return names

    def shell(self, then="", **options):
        """Run it in bash, followed by `then`, and return the output."""
        command = ["bash", "-euo", "pipefail", "-c", f"{self.text}\n{then}"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=100, **options)
        assert done.returncode == 0, f"{self} failed:\n{done.stdout}{done.stderr}"
        return done.stdout


def prose(page):
    """The page with its fenced blocks blanked out."""
    return _FENCED.sub(lambda block: "\n" * block[0].count("\n"), (ROOT / page).read_text())


def blocks(page):
    text = (ROOT / page).read_text()
    return [
        Example(page, _line_of(found, 3), found[2].strip(), textwrap.dedent(found[3]))
        for found in _FENCED.finditer(text)
    ]


def spans(page):
    return [
        Example(page, _line_of(found, 1), INLINE, found[1].replace("\n", " "))
        for found in _SPAN.finditer(prose(page))
    ]


def _line_of(match, group):
    return match.string.count("\n", 0, match.start(group)) + 1


def find(page, marker):
    """The one block that has `marker`. A marker that starts with a backtick starts a span."""
    if marker.startswith("`"):
        found = [span for span in spans(page) if f"`{span.text}`".startswith(marker)]
    else:
        found = [block for block in blocks(page) if marker in block.text]
    assert len(found) == 1, f"{page} has {len(found)} examples with {marker!r}, and must have one"
    return found[0]
