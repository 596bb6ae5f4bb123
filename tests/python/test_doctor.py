"""`refit doctor`, on this machine, on the driver double, and where things are broken."""

import os
import resource
import socket
import subprocess
from pathlib import Path

import pytest
from helpers import KEY, blank, holds, model, tcp_endpoint, update
from test_command import REFIT

DOUBLE = Path(__file__).resolve().parents[2] / "build/release/tests/double"
HOST_ROUTES = ["host: direct", "host: bucket", "host: network over TCP"]
ONE_GPU_ROUTES = ["GPU 0: direct", "GPU 0: bucket", "GPU 0: network over TCP"]
NCCL_ROUTES = ["GPUs: gather", "GPUs: network over NCCL"]
PEER_ROUTE = "GPU 1 to GPU 0: direct"
SHAPES = {"w": (8, 8)}


class Findings:
    def __init__(self, *arguments, launcher=(), **options):
        command = [*launcher, os.path.abspath(REFIT), "doctor", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=100, **options)
        assert "Sanitizer" not in result.stderr
        self.status, self.text, self.verdicts, self.details = (
            result.returncode,
            result.stdout,
            {},
            {},
        )
        for line in result.stdout.splitlines():
            if not line.startswith(" "):
                subject = line[8:33].strip()
                self.verdicts[subject], self.details[subject] = line[:8].strip(), ""
            self.details[subject] += line[33:]

    def say(self, verdict, subjects, *phrases):
        for subject in [subjects] if isinstance(subjects, str) else subjects:
            assert self.verdicts[subject] == verdict, self.text
            assert all(phrase in self.details[subject] for phrase in phrases), self.text
        return True


@pytest.fixture(autouse=True)
def plain_machine(rig, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("TMPDIR", str(rig.folder))
    monkeypatch.setenv("REFIT_NCCL", "/no/such/libnccl.so.2")
    monkeypatch.delenv("REFIT_KEY", raising=False)


@pytest.fixture
def double(monkeypatch, tmp_path):
    if not (DOUBLE / "libcuda.so.1").exists():
        pytest.skip("the driver double has not been built; `make test` builds it if there is nvcc")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(DOUBLE))
    monkeypatch.setenv("REFIT_NCCL", str(DOUBLE / "libnccl.so.2"))
    monkeypatch.setenv("DOUBLE_MACHINE", str(tmp_path))
    monkeypatch.setenv("DOUBLE_DEVICES", "2")


def limited(kind, most):
    return lambda: resource.setrlimit(kind, (most, resource.getrlimit(kind)[1]))


def test_the_host_routes_work_without_a_gpu_and_leave_nothing_behind(rig):
    findings = Findings()
    assert findings.status == 0
    assert findings.say("ok", HOST_ROUTES)
    assert findings.say("note", "GPUs", "none: ", "CUDA")
    assert not list(rig.folder.iterdir())


def test_a_missing_temporary_folder_fails_the_host_routes(monkeypatch):
    monkeypatch.setenv("TMPDIR", "/no/such/folder")
    findings = Findings()
    assert findings.status == 1
    assert findings.say("FAILED", HOST_ROUTES[:2], "/no/such/folder", "remedy: ")
    assert findings.say("ok", HOST_ROUTES[2])


def test_a_trial_that_is_killed_is_a_finding(rig):
    findings = Findings(preexec_fn=limited(resource.RLIMIT_FSIZE, 4096), cwd=rig.folder)
    assert findings.status == 1
    assert findings.say("FAILED", HOST_ROUTES, "File size limit")


def test_without_a_loopback_only_tcp_fails():
    launcher = ["unshare", "--net", "--map-root-user"]
    if subprocess.run([*launcher, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make a network namespace")
    findings = Findings(launcher=launcher)
    assert findings.status == 0
    assert findings.say("FAILED", HOST_ROUTES[2], "127.0.0.1", "loopback")


@pytest.mark.parametrize(("most", "status"), [(256, 0), (8, 1)])
def test_a_low_limit_on_open_files_is_named(most, status):
    findings = Findings(preexec_fn=limited(resource.RLIMIT_NOFILE, most))
    assert findings.status == status
    assert findings.say("note", "open files", f"is {most}, which is low", "ulimit -n")


@pytest.mark.usefixtures("double")
def test_every_gpu_route_works_on_the_double():
    findings = Findings()
    assert findings.say("ok", ["NCCL", *ONE_GPU_ROUTES, PEER_ROUTE, *NCCL_ROUTES])
    assert findings.say("ok", "GPUs", "2 visible")


@pytest.mark.usefixtures("double")
@pytest.mark.parametrize(
    ("setting", "verdict", "subjects", "phrase"),
    [
        ("DOUBLE_PEER_ACCESS=0", "note", PEER_ROUTE, "cannot map the sender's GPU"),
        ("DOUBLE_PEER_ACCESS=0", "ok", NCCL_ROUTES, "intact"),
        ("DOUBLE_DEVICES=1", "note", NCCL_ROUTES, "needs two GPUs"),
        ("DOUBLE_CAPACITY=1", "FAILED", ONE_GPU_ROUTES, "out of memory"),
        ("DOUBLE_NCCL_VERSION=21300", "FAILED", "NCCL", "older than 2.14"),
        ("REFIT_NCCL=/no/such/library", "FAILED", "NCCL", "/no/such/library"),
        ("REFIT_NCCL=libc.so.6", "FAILED", "NCCL", "ncclGetVersion"),
        ("REFIT_NCCL=/no/such/library", "note", NCCL_ROUTES, "needs NCCL"),
    ],
)
def test_what_keeps_a_gpu_route_from_working_is_named(
    monkeypatch, setting, verdict, subjects, phrase
):
    monkeypatch.setenv(*setting.split("="))
    findings = Findings()
    assert findings.status == 0
    assert findings.say(verdict, subjects, phrase)


def test_the_nccl_of_a_pytorch_beside_the_command_is_found(double, monkeypatch, tmp_path):
    command, folder = tmp_path / "bin/refit", tmp_path / "lib/python3/site-packages/nvidia/nccl"
    command.parent.mkdir()
    command.write_bytes(Path(REFIT).read_bytes())
    command.chmod(0o700)
    folder.mkdir(parents=True)
    (folder / "lib").symlink_to(DOUBLE)
    monkeypatch.delenv("REFIT_NCCL")
    monkeypatch.setitem(globals(), "REFIT", command)
    assert Findings().say("ok", "NCCL", str(folder))


@pytest.mark.parametrize(
    ("endpoint", "verdict", "phrase"),
    [
        ("ipc://{}/new/refit", "ok", "is free"),
        ("ipc://{}/dead", "ok", "reclaims"),
        ("ipc://{}/file", "FAILED", "not a socket"),
        ("ipc://{}/no/parent/refit", "FAILED", "No such file"),
        ("ipc://{}/" + "x" * 100, "FAILED", "a socket's may have 101"),
        ("{}/refit", "FAILED", "ipc://"),
        ("tcp://127.0.0.1", "FAILED", "host and port"),
        ("tcp://no such host:29600", "FAILED", "looking up"),
    ],
)
def test_an_endpoint_is_judged_and_left_as_it_was(rig, endpoint, verdict, phrase):
    (rig.folder / "file").touch()
    socket.create_server(str(rig.folder / "dead"), family=socket.AF_UNIX).close()
    assert Findings(endpoint.format(rig.folder)).say(verdict, "endpoint", phrase)
    assert sorted(os.listdir(rig.folder)) == ["dead", "file"]


@pytest.mark.parametrize(
    ("key", "verdict", "phrase"),
    [("", "FAILED", "needs a key"), (KEY[:-1], "FAILED", "64 hex"), (KEY, "ok", "is free")],
)
def test_a_tcp_endpoint_needs_a_key_which_is_never_shown(monkeypatch, key, verdict, phrase):
    monkeypatch.setenv("REFIT_KEY", key)
    findings = Findings(tcp_endpoint())
    assert findings.say(verdict, "endpoint", phrase)
    assert KEY[:16] not in findings.text


@pytest.mark.usefixtures("anywhere")
def test_a_running_job_is_seen_and_not_disturbed(rig):
    engine = blank(SHAPES)
    peers = rig.sender(model(SHAPES)), rig.receiver(engine)
    assert Findings(rig.endpoint).say("note", "endpoint", "in use")
    assert update(*peers)[0].receivers == 1
    assert holds(engine, 1)


@pytest.mark.parametrize(("arguments", "status"), [(["--help"], 0), (["-x"], 2), (["a", "b"], 2)])
def test_usage(arguments, status):
    result = subprocess.run([REFIT, "doctor", *arguments], capture_output=True, text=True)
    assert result.returncode == status
    assert "usage: refit doctor" in (result.stderr if status else result.stdout)
