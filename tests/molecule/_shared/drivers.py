"""These helpers are shared by the driver scenarios."""

import json
import re

from tests.harness import Lab


def build_driver_options(host: str, upgrade: bool = False, **driver) -> tuple[str, ...]:
    """Return the ansible-playbook options that set gpufleet_driver to `driver` and limit the run to `host`.

    Each host has a separate lock directory, so that tests on other hosts are not affected.
    """
    variables = {"gpufleet_driver": driver, "preflight_upgrade": upgrade}
    variables["gpufleet_lock_dir"] = "{{ inventory_dir }}/../locks/" + host
    return "--limit", host, "--tags", "driver", "--extra-vars", json.dumps(variables)


def run_on_host(lab: Lab, host: str, script: str) -> str:
    """Run `script` as root on `host`, assert success, and return its stripped stdout."""
    process = lab.run_script(host, script)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout.strip()


def list_nvidia_kernel_modules(lab: Lab, host: str, kernel: str = "$(uname -r)") -> list[str]:
    """Return the release and licence of each nvidia.ko that is installed for `kernel` on `host`."""
    find_command = rf"find /lib/modules/{kernel}/ -regextype egrep -regex '.*/nvidia(-current|-tesla-470)?\.ko.*'"
    return run_on_host(
        lab, host, f"for f in $({find_command}); do echo $(modinfo -F version $f) $(modinfo -F license $f); done"
    ).splitlines()


def get_installed_packages(lab: Lab, host: str) -> dict[str, str]:
    """Return the upstream version of each package that is installed on `host`, keyed by name."""
    list_command = r"""if [ -d /etc/yum.repos.d ]; then rpm -qa --qf 'installed %{NAME} %{VERSION}\n'
        else dpkg-query -Wf '${db:Status-Status} ${Package} ${source:Upstream-Version}\n'; fi"""
    rows = (line.split() for line in run_on_host(lab, host, list_command).splitlines())
    return {row[1]: row[2] for row in rows if row[0] not in ("not-installed", "config-files")}


def find_driver_packages(lab: Lab, host: str, release: str = "") -> set[str]:
    """Return the driver packages on `host` whose version starts with `release`."""
    nvidia_packages = (
        (name, version)
        for name, version in get_installed_packages(lab, host).items()
        if re.search("nvidia|libcuda", name)
    )
    return {name for name, version in nvidia_packages if re.match(r"\d{3}\.", version) and version.startswith(release)}
