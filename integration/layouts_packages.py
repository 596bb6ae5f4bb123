"""Packages that only some scripts need, each set in a folder of its own under build/."""

import shutil
import subprocess
import sys
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"


def provide(name: str, pins: list[str]) -> Path:
    """Make exactly these packages importable. Their requirements would replace our PyTorch."""
    folder = BUILD / "packages" / name
    marker = folder / "installed"
    if not marker.exists() or marker.read_text().split() != pins:
        print(f"installing {', '.join(pins)}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--no-deps", "--target", folder, *pins], check=True)
        marker.write_text("\n".join(pins))
    sys.path.insert(0, str(folder))
    return folder
