"""The package as it is installed outside the checkout."""

import os
import re
import subprocess
import sys
import venv

import pytest
from run_helpers import ROOT, RunOutput, create_fault_environment, run_command
from sample_data import generate_documents, write_jsonl

SAMPLE_DIRECTORY = ROOT / "examples/texts"
PIP_INSTALL = [
    sys.executable,
    "-m",
    "pip",
    "install",
    "--quiet",
    "--no-deps",
    "--no-build-isolation",
    "--no-index",
]


def build_wheel(source):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
    return next(source.glob("dist/*.whl"))


def create_git_url(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "All"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("create_package", [build_wheel, create_git_url])
def test_installed_package_annotates_without_network(source, tmp_path, create_package):
    site = tmp_path / "site with a space"
    socket_log = tmp_path / "sockets.log"
    subprocess.run([*PIP_INSTALL, "--target", site, create_package(source)], check=True)
    socket_log.touch()
    # The corpus is large enough to trigger JIT compilation.
    corpus = write_jsonl(tmp_path / "long.jsonl", generate_documents(600))
    result = run_command(
        "annotate",
        corpus,
        "-o",
        "out",
        cwd=tmp_path,
        env=create_fault_environment(site, socket_log=socket_log),
    )
    assert result.returncode == 0, result.stderr
    assert RunOutput(tmp_path / "out").counts["words"] > 200
    assert list(site.rglob("mst*.nbi")), "no Numba cache in the installed copy, so another copy ran"
    assert "connect" not in socket_log.read_text()


@pytest.mark.skipif(not os.environ.get("TEST_DOCKERFILE"), reason="downloads packages; set TEST_DOCKERFILE=1")
def test_dockerfile_commands_install_a_working_package(source, tmp_path):
    dockerfile = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    base_stage = dockerfile.partition(" AS cuda\n")[0]
    venv.create(tmp_path / "python", with_pip=True)
    environment = os.environ | dict(re.findall(r"^ARG (\w+)=(.+)", dockerfile, re.MULTILINE))
    environment["PATH"] = f"{tmp_path}/python/bin{os.pathsep}{os.environ['PATH']}"
    commands = [
        *re.findall(r"^RUN (.+)", base_stage, re.MULTILINE),
        f"combo-beam annotate '{SAMPLE_DIRECTORY}' -o ../out",
    ]
    for command in [*commands, "python -c 'import gcsfs, apache_beam.runners.worker.sdk_worker_main'"]:
        subprocess.run(command, shell=True, check=True, cwd=source, env=environment)
    assert RunOutput(tmp_path / "out").counts["words"] > 200
    assert list(tmp_path.glob("python/lib/*/site-packages/combo_beam"))
    assert not list(tmp_path.glob("python/lib/*/site-packages/torch"))
