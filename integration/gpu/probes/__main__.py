"""Run one probe. With "cpu" it uses host tensors, and the double that REFIT_DOUBLE names."""

import argparse
import os
import sys
import tempfile

from bench import figures
from integration.gpu.probes import machine, nccl, programs, refits, sharing

PROBES = {
    "machine": machine.describe,
    "graph": refits.graph_sees_new_weights,
    "casts": refits.casts_agree,
    "kernels": refits.use_every_kernel_path,
    "sanitizer": programs.memcheck,
    "demo": programs.c_examples,
    "killed": sharing.read_after_exporter_is_killed,
    "segments": sharing.export_expandable_segments,
    "attached": sharing.free_with_importer_attached,
    "remapped": sharing.replay_after_remap,
    "nccl": nccl.exchange_and_abort,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("probe", choices=PROBES)
    parser.add_argument("device", choices=("cpu", "cuda"))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DOUBLE_MACHINE"] = folder  # GPUs that no other run shares
        PROBES[given.probe](given.device)
    sys.exit(any(figure.is_failure for figure in figures.recorded))
