"""Maps the top-level directories into the package `combo_beam`. All other settings are in pyproject.toml."""

from pathlib import Path

from setuptools import setup

PACKAGE_DIRECTORIES = ["corpus", "model", "training", "pipeline", "jobs"]

package_dir = {"combo_beam": "api"} | {
    ".".join(("combo_beam", *init_file.parent.parts)): init_file.parent.as_posix()
    for directory in PACKAGE_DIRECTORIES
    for init_file in sorted(Path(directory).rglob("__init__.py"))
}

setup(
    packages=list(package_dir),
    package_dir=package_dir,
    package_data={
        "combo_beam": ["py.typed"],
        "combo_beam.jobs.html_report": ["*.jinja"],
        "combo_beam.model": ["weights/*/*"],
        "combo_beam.pipeline.runners": ["*.txt"],
        "combo_beam.training": ["recipes/*.toml"],
    },
)
