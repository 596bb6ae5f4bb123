"""Checking the project's own commands, without doing their work."""

import argparse
import os
import re
import runpy
import shlex
import subprocess
import sys
from unittest.mock import patch

from manual import ROOT

_OWN = re.compile(r"(?:build/venv/bin/)?(make|integration/run|python -m bench)(?: (.*)|$)")


def commands(example):
    """Each command's program and arguments, less [optional] ones. None for another's command."""
    lines = example.text.replace("\\\n", " ").splitlines()
    lines = [line.strip() for line in lines if line.partition("#")[0].strip()]
    return [_own(line) for line in lines]


def _own(line):
    if not (found := _OWN.fullmatch(line)):
        return None
    return found[1], *shlex.split(re.sub(r"\[.*?\]", "", found[2] or ""), comments=True)


def check(program, *arguments):
    """It changes the modules and the folder of this process, so give it one of its own."""
    os.chdir(ROOT)
    sys.path[:0] = [str(ROOT), str(ROOT / "integration")]
    if program == "make":
        _check_make(arguments)
    elif program == "python -m bench":
        _parse("bench", arguments or ["--help"])
    elif arguments and not arguments[0].isupper():  # which would be a placeholder
        _check_script(*arguments)


def _check_make(arguments):
    command = ["make", "--dry-run", "--always-make", *arguments]
    done = subprocess.run(command, env=os.environ | {"LC_ALL": "C"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Nothing to be done" not in done.stdout, "that is a file, not a target"


def _check_script(name, *arguments):
    if name == "gpu" and arguments[:1] == ("--bundle",):  # the launcher's own option
        assert "= --bundle" in (ROOT / "integration/gpu/run").read_text()
    elif name == "gpu":
        _parse("integration.gpu", arguments)
    else:
        module = f"{name.replace('-', '_')}_refit"
        source = (ROOT / f"integration/{module}.py").read_text()
        if arguments:
            assert "parse_arg" in source, "it takes no arguments"
            _parse(module, arguments)


def _parse(module, arguments):
    """Run a program until its own parser has accepted the arguments."""
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_exit(parser):
        parser.allow_abbrev = False
        parse_args(parser, arguments)
        sys.exit(0)

    with patch.object(argparse.ArgumentParser, "parse_args", parse_and_exit):
        try:
            runpy.run_module(module, run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise ValueError("its parser refuses that") from None


def report_faults(_endpoint, pipe, listed):
    faults = {}
    for command in listed:
        try:
            check(*command)
        except Exception as error:
            faults[" ".join(command)] = repr(error)
    pipe.send(faults)
