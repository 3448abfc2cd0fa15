"""Fakes scontrol and squeue for a cluster with the nodes node1 and node2, and the partition gpu."""

from dataclasses import dataclass

from tests.unit.host.resources.fake_system import CommandError

_START_TIME = "2026-01-01T08:00:00"


@dataclass
class FakeNode:
    state: str = "IDLE"
    reason: str = ""
    slurmd_start_time: str = _START_TIME


class FakeSlurm:
    """The controller responds if it runs on another host, or if the local slurmctld unit is active."""

    def __init__(self, system):
        self._system = system
        self.has_remote_controller = False
        self.nodes = {"node1": FakeNode(), "node2": FakeNode()}
        self.partitions = {"gpu": {"AllowGroups": "ALL", "State": "UP"}}
        self.job_nodes = {}  # the node of each running job, by job id; all jobs are in the partition gpu
        self.updates = []  # the arguments of each `scontrol update`
        system.add_handler(r"(timeout \S+ )?(env -i (\S+=\S+ )*)?\S*scontrol", self._run_scontrol)
        system.add_handler(r"env -i (\S+=\S+ )*\S*squeue", self._run_squeue)

    def _require_controller(self):
        if not (self.has_remote_controller or "slurmctld" in self._system.active_units):
            raise CommandError("Unable to contact slurm controller (connect failure)\n")

    def _run_scontrol(self, argv):
        start = next(index for index, argument in enumerate(argv) if argument.endswith("scontrol")) + 1
        arguments = [argument for argument in argv[start:] if not argument.startswith("--")]
        if arguments[:2] == ["show", "hostnames"]:
            return "localhost\n"
        if arguments == ["show", "slurmd"]:
            if "slurmd" not in self._system.active_units:
                raise CommandError("slurm_load_slurmd_status: Connection refused\n")
            return f"Active Steps             = NONE\nBoot time                = {_START_TIME}\n"
        self._require_controller()
        match arguments:
            case ["ping"]:
                return "Slurmctld(primary) at head is UP\n"
            case ["show", "node", *names]:
                return "".join(map(self._format_node, names or self.nodes))
            case ["show", "partition"]:
                return "".join(map(self._format_partition, self.partitions))
            case ["update", *settings]:
                self.updates.append(" ".join(settings))
                return self._apply_update(dict(setting.split("=", 1) for setting in settings))
        raise CommandError(f"invalid keyword: {arguments[0]}\n")

    def _apply_update(self, settings):
        if "PartitionName" in settings:
            self.partitions[settings.pop("PartitionName")].update(settings)
            return
        node = self.nodes[settings["NodeName"]]
        node.reason = settings.get("Reason", "")
        if settings.get("State") == "RESUME":
            node.state = "IDLE"
        elif settings.get("State") == "DRAIN" and "DRAIN" not in node.state:
            node.state += "+DRAIN"

    def _format_node(self, name):
        if name not in self.nodes:
            raise CommandError(f"Node {name} not found\n")
        node = self.nodes[name]
        reason_line = f"   Reason={node.reason} [root@{_START_TIME}]\n" if node.reason else ""
        return (
            f"NodeName={name} Arch=x86_64 CoresPerSocket=1\n"
            f"   NodeAddr=192.0.2.{name[-1]} NodeHostName={name} Version=24.11.5\n"
            f"   State={node.state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A\n"
            f"   BootTime={_START_TIME} SlurmdStartTime={node.slurmd_start_time}\n{reason_line}\n"
        )

    def _format_partition(self, name):
        return f"PartitionName={name} {' '.join(map('='.join, self.partitions[name].items()))}\n"

    def _run_squeue(self, argv):
        self._require_controller()
        options = dict(argument.split("=", 1) for argument in argv if argument.startswith("--") and "=" in argument)
        node_names = options["--nodelist"].split(",") if "--nodelist" in options else self.nodes
        job_nodes = self.job_nodes if "gpu" in options.get("--partition", "gpu").split(",") else {}
        return "".join(f"{job_id}\n" for job_id, node_name in job_nodes.items() if node_name in node_names)
