#!/usr/bin/python3
"""This script fakes nvidia-smi, nvidia-modprobe and nvidia-ctk, selected by argv[0].

Every GPU behaves as an A100 with 40 GB, but only GPUs with the A100's PCI id support MIG. A reboot resets MIG
instances, power limits and persistence mode, and keeps the MIG mode. A process uses a GPU while it has /dev/nvidia<N>
open.

Files in /etc/lab inject faults: `lost-gpu` hides the last GPU, `no-reset` refuses resets, as a hypervisor may, `hang`
makes nvidia-smi hang, `ecc` gives the first GPU uncorrectable errors, and `inforom` reports a corrupt infoROM.
"""

import argparse
import json
import os
import re
import stat
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

STATE_PATH = Path("/run/lab-gpus.json")
MIG_MODES_PATH = Path("/var/lib/lab-mig-modes.json")
LOADED_VERSION_PATH = Path("/proc/driver/nvidia/version")
FAULTS_DIRECTORY = Path("/etc/lab")
A100_DEVICE_ID = "0x20b0"
MIG_PROFILE_IDS = {"1g.5gb": 19, "2g.10gb": 14, "3g.20gb": 9, "4g.20gb": 5, "7g.40gb": 0}
MIN_WATTS, MAX_WATTS = 100, 400
INVALID, UNSUPPORTED, NOT_FOUND, BAD_INFOROM, MISMATCH, IN_USE = 2, 3, 6, 14, 18, 19


def exit_with_error(status, message):
    print(message)
    sys.exit(status)


def render_version_banner():
    """Return the text that the installed module would write to /proc/driver/nvidia/version."""
    directory = Path("/lib/modules", Path("/proc/sys/kernel/osrelease").read_text().strip())
    for module in sorted(directory.glob("updates/**/nvidia*.ko*")):
        if re.fullmatch(r"nvidia(-current|-tesla(-\d+)?)?(-open)?\.ko.*", module.name):
            fields = dict(
                re.findall(r"(?m)^(\w+): +(.*)", subprocess.check_output(["/sbin/modinfo", module], text=True))
            )
            module_type = "Open Kernel Module for x86_64" if "GPL" in fields["license"] else "x86_64 Kernel Module"
            return f"NVRM version: NVIDIA UNIX {module_type}  {fields['version']}  Release Build\n"
    return ""


def list_device_ids():
    slots = sorted(Path("/sys/bus/pci/devices").iterdir())
    return [(slot / "device").read_text().strip() for slot in slots if (slot / "class").read_text().startswith("0x03")]


def iter_initial_gpu_states():
    modes = json.loads(MIG_MODES_PATH.read_text()) if MIG_MODES_PATH.exists() else {}
    device_ids = list_device_ids()[: -1 if (FAULTS_DIRECTORY / "lost-gpu").exists() else None]
    for index, device in enumerate(device_ids):
        mode = modes.get(str(index), "Disabled") if device == A100_DEVICE_ID else "[N/A]"
        yield {
            "index": index,
            "uuid": f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, str(index))}",
            "persistence_mode": "Disabled",
            "mig.mode.current": mode,
            "mig.mode.pending": mode,
            "power.limit": f"{MAX_WATTS:.2f}",
            "power.default_limit": f"{MAX_WATTS:.2f}",
            "power.min_limit": f"{MIN_WATTS:.2f}",
            "power.max_limit": f"{MAX_WATTS:.2f}",
            "instances": [],
        }


def load_gpu_states():
    if (FAULTS_DIRECTORY / "hang").exists():
        time.sleep(3600)
    if render_version_banner() != LOADED_VERSION_PATH.read_text():
        exit_with_error(MISMATCH, "Failed to initialize NVML: Driver/library version mismatch")
    return json.loads(STATE_PATH.read_text()) if STATE_PATH.exists() else list(iter_initial_gpu_states())


def iter_client_pids(gpu):
    for descriptor in Path("/proc").glob("[0-9]*/fd/*"):
        with suppress(OSError):
            if os.readlink(descriptor) == f"/dev/nvidia{gpu['index']}":
                yield descriptor.parts[2]


def list_mig_devices(gpu):
    return [instance for instance in gpu["instances"] if instance["device"]]


def print_query_results(gpu, options):
    if options.L:
        print(f"GPU {gpu['index']}: NVIDIA A100-SXM4-40GB (UUID: {gpu['uuid']})")
        for number, instance in enumerate(list_mig_devices(gpu)):
            print(f"  MIG {instance['profile']:<11} Device  {number}: (UUID: {instance['device']})")
    if options.query_gpu:
        print(", ".join(str(gpu[name]) for name in options.query_gpu.split(",")))
    if options.query_compute_apps:
        print(*iter_client_pids(gpu), sep="\n", end="")


def print_xml_report(gpus):
    """Print the elements of `nvidia-smi -q -x` that gpufleet reads for `gpus`, with the names of schema 12."""
    print('<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n<nvidia_smi_log>')
    for gpu in gpus:
        error_count = 2 * ((FAULTS_DIRECTORY / "ecc").exists() and not gpu["index"])
        mode, pending_mode = (gpu[f"mig.mode.{stage}"].strip("[]") for stage in ("current", "pending"))
        processes = "".join(
            f"<process_info><pid>{pid}</pid><type>C</type></process_info>" for pid in iter_client_pids(gpu)
        )
        print(f"""<gpu id="00000000:{gpu["index"] + 1:02X}:00.0"><uuid>{gpu["uuid"]}</uuid>
<mig_mode><current_mig>{mode}</current_mig><pending_mig>{pending_mode}</pending_mig></mig_mode>
<ecc_mode><current_ecc>Enabled</current_ecc></ecc_mode>
<ecc_errors><volatile><dram_uncorrectable>{error_count}</dram_uncorrectable></volatile></ecc_errors>
<processes>{processes}</processes></gpu>""")
    print("</nvidia_smi_log>")


def apply_settings(gpu, options):
    if options.pm:
        gpu["persistence_mode"] = options.pm
    if options.pl:
        if not MIN_WATTS <= options.pl <= MAX_WATTS:
            exit_with_error(INVALID, f"Provided power limit {options.pl:.2f} W is not a valid power limit")
        gpu["power.limit"] = f"{options.pl:.2f}"
    if options.mig:
        if gpu["mig.mode.current"] == "[N/A]":
            exit_with_error(UNSUPPORTED, "Unable to enable MIG Mode for GPU: Not Supported")
        gpu["mig.mode.pending"] = options.mig
        if (FAULTS_DIRECTORY / "no-reset").exists() or any(iter_client_pids(gpu)):
            print("Warning: MIG mode is in pending enable state for GPU")
        else:
            gpu["mig.mode.current"] = options.mig


def run_mig_command(gpu, options):
    if gpu["mig.mode.current"] != "Enabled":
        exit_with_error(0 if options.lgi else NOT_FOUND, "No MIG-enabled devices found.")
    if not (options.lgip or options.cgi or gpu["instances"]):
        exit_with_error(NOT_FOUND, "No GPU instances found: Not Found")
    profiles = (
        MIG_PROFILE_IDS if options.lgip else [instance["profile"] for instance in gpu["instances"] if options.lgi]
    )
    for number, profile in enumerate(profiles, start=1):
        print(f"|   {gpu['index']}  MIG {profile:<14} {MIG_PROFILE_IDS[profile]:>2}        {number}          0:4     |")
    if options.dci or options.dgi:
        if any(iter_client_pids(gpu)) or (options.dgi and list_mig_devices(gpu)):
            exit_with_error(IN_USE, "Unable to destroy the instance: In use by another client")
        gpu["instances"] = [] if options.dgi else [instance | {"device": None} for instance in gpu["instances"]]
    for profile in options.cgi.split(",") if options.cgi else ():
        if profile not in MIG_PROFILE_IDS:
            exit_with_error(INVALID, "Failed to create GPU instances: Invalid Argument")
        gpu["instances"].append({"profile": profile, "device": options.C and f"MIG-{uuid.uuid4()}"})
        minor = 3 + 135 * gpu["index"] + 9 * len(gpu["instances"])
        create_device_nodes(f"-caps/nvidia-cap{minor}", f"-caps/nvidia-cap{minor + 1}")


def run_nvidia_smi():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("command", nargs="?", choices=["mig"])
    for flag in ("-L", "-lgi", "-lgip", "-dci", "-dgi", "-C", "-q", "-x"):
        parser.add_argument(flag, action="store_true")
    for option in ("--query-gpu", "--query-compute-apps", "--format", "-cgi"):
        parser.add_argument(option)
    for option in ("-i", "-pl"):
        parser.add_argument(option, type=int)
    for option in ("-pm", "-mig"):
        parser.add_argument(option, type={"0": "Disabled", "1": "Enabled"}.__getitem__)
    options = parser.parse_args()
    gpus = load_gpu_states()
    if options.q and options.x:
        print_xml_report(gpus)
    initial_state = json.dumps(gpus)
    selected_gpus = [gpu for gpu in gpus if options.i in (None, gpu["index"])]
    if not selected_gpus:
        exit_with_error(NOT_FOUND, "No devices were found")
    for gpu in selected_gpus:
        for handler in (run_mig_command,) if options.command else (print_query_results, apply_settings):
            handler(gpu, options)
    if json.dumps(gpus) != initial_state:
        STATE_PATH.write_text(json.dumps(gpus))
        MIG_MODES_PATH.write_text(json.dumps({gpu["index"]: gpu["mig.mode.pending"] for gpu in gpus}))
    check_inforom()


def check_inforom():
    if (FAULTS_DIRECTORY / "inforom").exists():
        exit_with_error(BAD_INFOROM, "WARNING: infoROM is corrupted at gpu 0000:01:00.0")


def create_device_nodes(*names):
    """Create /dev/nvidia<name> for each of `names`, with the device number of /dev/null, so that it can be opened."""
    os.umask(0)
    for path in (Path(f"/dev/nvidia{name}") for name in names):
        path.parent.mkdir(0o755, exist_ok=True)
        with suppress(FileExistsError):
            os.mknod(path, stat.S_IFCHR | 0o666, os.stat(os.devnull).st_rdev)


def run_nvidia_modprobe():
    create_device_nodes(*(["-uvm", "-uvm-tools"] if "-u" in sys.argv else ["ctl", *range(len(list_device_ids()))]))


def run_nvidia_ctk():
    if sys.argv[1:] == ["--version"]:
        print("NVIDIA Container Toolkit CLI version 1.18.0")
        return
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("group", choices=["cdi"])
    parser.add_argument("command", choices=["generate"])
    parser.add_argument("--output", type=Path, required=True)
    output = parser.parse_args().output
    names = []
    for gpu in load_gpu_states():
        if gpu["mig.mode.current"] != "Enabled":
            names += [f'"{gpu["index"]}"', gpu["uuid"]]
        for number, instance in enumerate(list_mig_devices(gpu)):
            names += [f'"{gpu["index"]}:{number}"', instance["device"]]
    version = re.search(r"\d{3}\.[\d.]+", render_version_banner())[0]
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(
        "---\ncdiVersion: 0.5.0\nkind: nvidia.com/gpu\ndevices:\n"
        + "".join(f"  - name: {name}\n" for name in (*names, "all"))
        + f"containerEdits:\n  mounts:\n    - hostPath: /usr/lib/x86_64-linux-gnu/libcuda.so.{version}\n"
    )


if __name__ == "__main__":
    handlers = {"nvidia-smi": run_nvidia_smi, "nvidia-modprobe": run_nvidia_modprobe, "nvidia-ctk": run_nvidia_ctk}
    handlers.get(Path(sys.argv[0]).name, lambda: print(render_version_banner() or sys.exit(1), end=""))()
