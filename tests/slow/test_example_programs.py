"""These tests run the unmodified programs of the example guides, with the real frameworks on the local CPU."""

import re
from pathlib import Path

import pytest
import yaml

import gpufleet

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "inventories"
# This runs train.py on synthetic images. It disables Keras's hash check, which would download the real MNIST.
SYNTHETIC_MNIST_RUNNER = """
import os, runpy, sys
import numpy
from tensorflow import keras

def offline(event, arguments):
    assert event not in ("urllib.Request", "socket.connect"), arguments

sys.addaudithook(offline)
sys.modules[keras.utils.get_file.__module__].validate_file = lambda *arguments, **options: True

labels = numpy.arange(640, dtype="uint8") % 10
images = numpy.random.default_rng(0).integers(64, size=(640, 28, 28), dtype="uint8")
images[numpy.arange(640), 2 * labels] = 255
os.makedirs(".keras/datasets", exist_ok=True)
data = {"x_train": images[100:], "y_train": labels[100:], "x_test": images[:100], "y_test": labels[:100]}
numpy.savez(".keras/datasets/mnist", **data)
runpy.run_path("train.py", run_name="__main__")
"""


@pytest.fixture
def extract_program(tmp_path):
    """Return a function that writes the file `name` from its here-document in the guide section `section`."""

    def write_program(section, name):
        program = re.search(rf"(?ms)^cat > \S*{name} <<'END'\n(.*?)^END$", (EXAMPLES_DIRECTORY / section).read_text())
        (tmp_path / name).write_text(program[1])

    return write_program


def apply_inventory(inventory):
    result = gpufleet.apply(inventory)
    assert result.ok, result.errors or result.hosts["localhost"].error


def test_ngc_programs_run_on_tensorflow_2_17(write_inventory, prefix, run_with_modules, extract_program, tmp_path):
    """NGC release 25.02 has TensorFlow 2.17.0, which fails with the latest Keras and setuptools."""
    pip = ["tensorflow==2.17.0", "tf-keras", "keras<3.9", "setuptools<81"]
    apply_inventory(write_inventory(envs={"name": "ngc", "python": "3.12", "pip": pip}))
    extract_program("mixed-arch-cluster/tensorflow.md", "test-tf.py")
    extract_program("ngc-aws/mnist.md", "train.py")
    (tmp_path / "offline.py").write_text(SYNTHETIC_MNIST_RUNNER)

    assert "Sum: tf.Tensor(1000000.0," in run_with_modules(prefix, "module load ngc; python3 test-tf.py")
    for use_legacy_keras in (0, 1):
        output = run_with_modules(
            prefix, f"module load ngc; rm -rf logs; TF_USE_LEGACY_KERAS={use_legacy_keras} python offline.py"
        )
        assert float(re.search(r"Accuracy: (.*)", output)[1]) > 0.9
        assert "epoch_accuracy" in run_with_modules(prefix, "module load ngc; tensorboard --inspect --logdir logs")


def test_horovod_benchmark_runs_on_two_ranks(write_inventory, prefix, run_with_modules, extract_program):
    """The published TensorFlow replaces the site's build, and a conda environment replaces the site's MPI."""
    variables = yaml.safe_load((EXAMPLES_DIRECTORY / "rootless-hpc/group_vars/front_ends.yml").read_text())
    tensorflow, horovod = variables["gpufleet_builds"]
    build = {key: horovod[key] for key in ("name", "recipe", "version")}
    build |= {"pip": f"tensorflow=={tensorflow['version']}", "environment": {"HOROVOD_WITHOUT_GLOO": 1}}
    env = {key: variables["gpufleet_envs"][0][key] for key in ("name", "python", "builds", "pip")}
    apply_inventory(write_inventory(builds=build, envs=env))
    extract_program("rootless-hpc/speed.md", "speed.py")

    output = run_with_modules(
        prefix, "module load train; mpirun --allow-run-as-root --oversubscribe -np 2 python speed.py 2 2"
    )

    (speed,) = re.findall(r"total images/sec: (.*)", output)
    assert float(speed) > 0
    assert run_with_modules(prefix, "module load train; tensorboard --version 2>/dev/null").startswith("2.15.")
