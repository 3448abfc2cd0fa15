"""This benchmark compares the build of a locked environment with conda and pip, for the whole run and the build task.

Both use warm caches and install the same versions on the local machine. gpufleet also runs an import test.
"""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import yaml

import gpufleet

CONDA_PACKAGES = ["numpy", "pandas", "scipy"]
PIP_PACKAGES = ["scikit-learn", "matplotlib", "jupyterlab"]
ROUND_COUNT = 3


def measure_total_seconds(*commands: list[str | Path], **variables: str) -> float:
    """Return the total seconds that `commands` take, with `variables` added to their environment."""
    os.sync()
    start = time.perf_counter()
    for command in commands:
        subprocess.run(command, env=os.environ | variables, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return time.perf_counter() - start


def measure_apply_and_build(inventory: Path) -> tuple[float, float]:
    """Apply `inventory` and return the seconds of the whole run and of its build task."""
    timestamps = []

    def record_timestamp(event: gpufleet.Event) -> None:
        if "Build and try the environments" in getattr(event, "task", ""):
            timestamps.append(time.perf_counter())

    os.sync()
    start = time.perf_counter()
    assert gpufleet.apply(inventory, on_event=record_timestamp).ok
    return time.perf_counter() - start, timestamps[-1] - timestamps[0]


def write_local_inventory(directory: Path) -> Path:
    """Write an inventory of the local machine with one environment into `directory`, and return its path."""
    variables = {
        "gpufleet_scope": "user",
        "gpufleet_prefix": str(directory / "prefix"),
        "gpufleet_conda": {},
        "gpufleet_envs": [{"name": "science", "python": "3.12", "conda": CONDA_PACKAGES, "pip": PIP_PACKAGES}],
    }
    hosts = yaml.safe_load((Path(__file__).parents[1] / "inventories/local/hosts.yml").read_text())
    (directory / "hosts.yml").write_text(yaml.safe_dump({**hosts, "all": {"vars": variables}}))
    return directory / "hosts.yml"


def main(directory: Path) -> None:
    """Run the benchmark in `directory` and print the medians."""
    measure_apply_and_build(inventory := write_local_inventory(directory))
    [solution] = json.loads((directory / "locks/envs-science.json.txt").read_text())["solutions"]
    arch_prefix, baseline_prefix = directory / "prefix" / os.uname().machine, directory / "baseline"
    [conda] = arch_prefix.glob("generations/tools/conda-*/bin/conda")
    pins = [f"{record['name']}=={record['version']}" for record in solution["pip"] if record["name"] in PIP_PACKAGES]
    create_command: list[str | Path] = [
        conda,
        "create",
        "--yes",
        "--prefix",
        baseline_prefix,
        "python=3.12",
        "pip",
        *CONDA_PACKAGES,
    ]
    install_command: list[str | Path] = [baseline_prefix / "bin/pip", "install", *pins]
    (home := directory / "home").mkdir()
    gpufleet_timings, baseline_timings = [], []
    for _ in range(1 + ROUND_COUNT):  # the first round warms the caches
        for path in (*arch_prefix.glob("generations/envs"), *arch_prefix.glob("envs"), *directory.glob("baseline")):
            shutil.rmtree(path)
        (arch_prefix / "modules/science").unlink()
        gpufleet_timings.append(measure_apply_and_build(inventory))
        baseline_timings.append(
            measure_total_seconds(create_command, install_command, HOME=str(home), CONDA_REGISTER_ENVS="false")
        )
    run_seconds, task_seconds = map(statistics.median, zip(*gpufleet_timings[1:], strict=True))
    print(f"{len(solution['conda'])} conda and {len(solution['pip'])} pip packages")
    print(f"the whole run: {run_seconds:.1f} s\nits task that builds and tests: {task_seconds:.1f} s")
    print(f"conda create and pip install: {statistics.median(baseline_timings[1:]):.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory_name:
        main(Path(directory_name))
