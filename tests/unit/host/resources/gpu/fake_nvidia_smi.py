"""Fakes nvidia-smi and gpufleet's boot script for a host with one A100."""

from pathlib import Path

from tests.unit.host.resources.fake_system import CommandError

DRIVER_VERSION = "580.95.05"
GPU_UUID = "GPU-00000000-0000-0000-0000-000000000000"
TWO_INSTANCES = ("3g.20gb", "3g.20gb")
_PROFILE_IDS = {"1g.5gb": 19, "3g.20gb": 9, "7g.40gb": 0}


class FakeNvidiaSmi:
    """The GPU starts with a loaded driver, persistence mode, its UVM nodes, and MIG disabled."""

    def __init__(self, system):
        self._host = system.host
        self.persistence_mode, self.mig_mode, self.pending_mig_mode = "Enabled", "Disabled", "Disabled"
        self.instances = ()
        self.power_limits = ["400.00", "100.00", "400.00"]  # the current, minimum and maximum limit
        self.is_busy, self.can_reset = False, True
        system.add_pci_gpu(0, "nvidia")
        system.load_driver(DRIVER_VERSION)
        system.add_handler("nvidia-smi", self._run_nvidia_smi)
        system.add_handler("/usr/local/sbin/gpufleet-gpu", self._run_boot_script)
        self._create_devices()

    def set_layout(self, profiles):
        self.pending_mig_mode = "Enabled" if profiles else "Disabled"
        if self.can_reset:
            self.mig_mode, self.instances = self.pending_mig_mode, tuple(profiles)

    def render_cdi_spec(self, driver_version=DRIVER_VERSION):
        names = [f"0:{index}" for index in range(len(self.instances))] or ["0"]
        devices = "".join(f'- name: "{name}"\n' for name in names)
        return f"kind: nvidia.com/gpu\ndevices:\n{devices}mounts:\n- hostPath: /usr/lib/libcuda.so.{driver_version}\n"

    def _create_devices(self):
        self._host.write_files({"/dev/nvidia-uvm": "", "/dev/nvidia-uvm-tools": ""})
        self.persistence_mode = "Enabled"

    def _run_boot_script(self, argv):
        match argv[1:]:
            case ["devices"]:
                self._create_devices()
            case ["power", "0", watts]:
                self.power_limits[0] = f"{float(watts):.2f}"
            case ["mig", "0", layout] if not self.instances:  # the script keeps existing instances
                self.set_layout(layout.split(",") if layout else ())
            case ["cdi"]:
                self._host.write_files({Path("/var/run/cdi/nvidia.yaml"): self.render_cdi_spec()})

    def _run_nvidia_smi(self, argv):
        match argv[1:]:
            case ["-L"]:
                lines = [f"GPU 0: NVIDIA A100-SXM4-40GB (UUID: {GPU_UUID})\n"]
                for index, profile in enumerate(self.instances):
                    lines.append(f"  MIG {profile}     Device  {index}: (UUID: MIG-{GPU_UUID[4:-1]}{index})\n")
                return "".join(lines)
            case ["mig", "-i", "0", "-lgi" | "-lgip" as option]:
                profiles = self.instances if option == "-lgi" else _PROFILE_IDS
                return "".join(
                    f"|   0  MIG {profile:<14} {_PROFILE_IDS[profile]:>2}  {instance_id:>6}          0:4     |\n"
                    for instance_id, profile in enumerate(profiles, 1)
                )
            case ["mig", "-i", "0", "-dci"]:
                return "Successfully destroyed compute instance ID  0 from GPU  0\n"
            case ["mig", "-i", "0", "-dgi"]:
                self.instances = ()
                return "Successfully destroyed GPU instance ID  1 from GPU  0\n"
            case ["-i", "0", "--query-compute-apps=pid", _]:
                return "4242\n" * self.is_busy
            case [query, _] if query.startswith("--query-gpu=index,"):
                modes = (self.persistence_mode, self.mig_mode, self.pending_mig_mode)
                return ", ".join(("0", GPU_UUID, *modes, *self.power_limits)) + "\n"
        raise CommandError("Invalid combination of input arguments.\n", 2)
