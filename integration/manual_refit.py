"""Run the manual's examples that need an install, a real server or a framework, as printed.

tests/python/test_manual.py runs the others, and checks that no example is left out.
"""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/python"))
import manual
from manual_claims import INTEGRATION_CASES, NOT_RUN

# These come last, since their packages stay on the path.
FRAMEWORKS = ("verl", "skyrl")
MODULES = {"install": "install", **dict.fromkeys(FRAMEWORKS, "frameworks")}


def run(name: str) -> None:
    module = importlib.import_module(f"manual_{MODULES.get(name, 'servers')}")
    page, markers = INTEGRATION_CASES[name]
    examples = [manual.find(page, marker) for marker in markers]
    print(f"{name}: {', '.join(map(str, examples))}")
    with tempfile.TemporaryDirectory() as folder:
        getattr(module, f"check_{name.replace('-', '_')}")(Path(folder), *examples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = ", ".join(INTEGRATION_CASES)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {known}; by default, all")
    names = parser.parse_args().cases or list(INTEGRATION_CASES)
    if unknown := set(names) - set(INTEGRATION_CASES):
        parser.error(f"there is no case {unknown.pop()!r}; use {known}")
    sys.stdout.reconfigure(line_buffering=True)
    for name in sorted(names, key=FRAMEWORKS.__contains__):
        run(name)
    pages = {INTEGRATION_CASES[name][0] for name in names}
    for (page, marker), reason in NOT_RUN.items():
        if page in pages:
            print(f"{manual.find(page, marker)}: skipped, since {reason}")


if __name__ == "__main__":
    main()
