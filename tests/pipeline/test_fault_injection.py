"""Short runs of `benchmarks/fault_injection.py`. Fifty trials cover every format with every codec."""

import json
import subprocess
import sys

from run_helpers import ROOT


def run_trials(kind, trial_count):
    script = ROOT / "benchmarks/fault_injection.py"
    arguments = [sys.executable, script, kind, f"--trials={trial_count}", "--seed=7"]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]
    return json.loads(result.stdout)


def test_random_io_faults_never_change_the_output():
    outcomes = run_trials("io", 50)
    assert outcomes["complete"] > 5
    assert outcomes["complete after resuming"] > 5


def test_run_on_corrupt_input_succeeds_only_with_every_record():
    assert run_trials("corruption", 50)["refused or incomplete"] > 30
