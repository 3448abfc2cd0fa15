"""These tests damage each kind of managed resource.

A probe command that is independent of gpufleet verifies the repair.
"""

import pytest

HOST = "server1"
ARCH_PREFIX = "/opt/gpufleet/x86_64"
SITE_PACKAGES = "lib/python3*/site-packages"
IS_ACTIVE = "systemctl is-active"


def build_runuser_command(name, script):
    return f"runuser -l {name} -c '{script}'"


def build_import_command(module, name):
    return build_runuser_command(
        "user1", f'module load {module} && python -c "import {name}; print(sorted(dir({name})))"'
    )


def build_edit_case(path):
    return f"echo '# edited' >> {path}", f"cat {path}"


RUN_IMAGE_COMMAND = build_runuser_command("user1", "module load torch && singularity run $IMAGE true")
CASES = {  # each value is (damage command, probe command)
    "a package": ("dpkg --remove docker-buildx", "docker buildx version"),
    "daemon.json": ("sed -i s/local/none/ /etc/docker/daemon.json", "grep -c local /etc/docker/daemon.json"),
    "Docker, stopped": ("systemctl stop docker.socket docker", f"{IS_ACTIVE} docker"),
    "a pulled image": ("docker rmi --force $(docker images -q)", "docker images -q"),
    "an account": ("pkill -u user4; userdel user4", "id user4"),
    "a password": ("passwd --delete user4", "getent shadow user4 | cut -d: -f2"),
    "a group": ("gpasswd --delete user1 docker", "id -Gn user1"),
    "an SSH key": (": > ~user1/.ssh/authorized_keys", "cat ~user1/.ssh/authorized_keys"),
    "a locked account": ("chage --expiredate -1 user5", "getent shadow user5 | cut -d: -f8"),
    "a login": ("echo {} > ~user1/.docker/config.json", "grep -c auth ~user1/.docker/config.json"),
    "a login's mode": ("chmod 644 ~user1/.docker/config.json", "stat -c %a ~user1/.docker/config.json"),
    "the shell's hook": build_edit_case("/etc/profile.d/zz-gpufleet.sh"),
    "the module command": (
        f"rm $(find {ARCH_PREFIX}/tools/lmod/ -name Master*.lua -o -name Hub.lua)",
        build_import_command("work", "six"),
    ),
    "a modulefile": build_edit_case(f"{ARCH_PREFIX}/modules/work"),
    "a site module": (f"rm {ARCH_PREFIX}/modules/env/site", build_import_command("env/site", "six")),
    "a conda package": (
        f"echo spoilt=1 >> $(echo {ARCH_PREFIX}/envs/work/{SITE_PACKAGES}/six.py | cut -d' ' -f1)",
        build_import_command("work", "six"),
    ),
    "a pip package": (
        f"rm -rf {ARCH_PREFIX}/envs/work/{SITE_PACKAGES}/tabulate",
        build_import_command("work", "tabulate"),
    ),
    "a built package": (
        f"rm -rf {ARCH_PREFIX}/envs/work/{SITE_PACKAGES}/markupsafe",
        build_import_command("work", "markupsafe"),
    ),
    "a built wheel": (
        f"find {ARCH_PREFIX} -iname 'markupsafe*.whl' -delete",
        f"find {ARCH_PREFIX} -iname 'markupsafe*.whl'",
    ),
    "a venv": (f"rm {ARCH_PREFIX}/envs/plain/pyvenv.cfg", build_import_command("plain", "idna")),
    "an environment's link": (f"ln -sfn /usr {ARCH_PREFIX}/envs/work", f"readlink {ARCH_PREFIX}/envs/work"),
    "a whole environment": (f"rm -r $(readlink {ARCH_PREFIX}/envs/work)", build_import_command("work", "tabulate")),
    "an image, truncated": (f"truncate --size 1000 {ARCH_PREFIX}/images/*.sif", RUN_IMAGE_COMMAND),
    "an image's wrapper": (
        f"chmod -x {ARCH_PREFIX}/images/wrappers/*/live/*",
        build_runuser_command("user1", "module load torch; torch-run true"),
    ),
    "Apptainer": (f"rm {ARCH_PREFIX}/tools/apptainer/libexec/apptainer/bin/starter", RUN_IMAGE_COMMAND),
    "a user's command": build_edit_case("/usr/local/bin/gpufleet-workspace"),
    "the X11 relay": ("systemctl stop gpufleet-x11.socket", f"{IS_ACTIVE} gpufleet-x11.socket"),
    "munge, stopped": ("systemctl stop munge", f"{IS_ACTIVE} munge"),
    "the munge key's mode": ("chmod 644 /etc/munge/munge.key", "stat -c %a /etc/munge/munge.key | cut -c2-"),
    "slurm.conf": ("echo MaxJobCount=7 >> /etc/slurm/slurm.conf", "cat /etc/slurm/slurm.conf"),
    "slurmd, stopped": ("systemctl stop slurmd", f"{IS_ACTIVE} slurmd"),
    "slurmctld, disabled": ("systemctl disable slurmctld", "systemctl is-enabled slurmctld"),
    "a job script": build_edit_case("$(find /opt/gpufleet -name train.sbatch -type f)"),
}


@pytest.fixture(scope="module", autouse=True)
def _create_locked_account(fleet):
    fleet.extra_vars["gpufleet_users__locked"] = {"name": "user5", "state": "locked"}
    fleet.run_as_root(HOST, "id user5 || useradd --create-home user5")
    assert fleet.apply().ok


@pytest.mark.parametrize("case_name", CASES)
def test_plan_reports_damage_and_apply_repairs_it(fleet, case_name):
    damage_command, probe_command = CASES[case_name]
    expected_output = fleet.run_as_root(HOST, probe_command)

    fleet.run_as_root(HOST, damage_command)
    damaged_probe = fleet.lab.run_script(HOST, probe_command)
    assert damaged_probe.returncode or damaged_probe.stdout.strip() != expected_output

    planned, applied = fleet.plan().hosts[HOST], fleet.apply().hosts[HOST]
    assert applied.error is None
    assert planned.changes
    assert sorted(applied.changes) == sorted(change for change in planned.changes if "if it lacks it" not in change)
    assert fleet.run_as_root(HOST, probe_command) == expected_output


def test_plan_is_empty_after_repairs(fleet):
    assert fleet.plan().hosts[HOST].changes == ()
