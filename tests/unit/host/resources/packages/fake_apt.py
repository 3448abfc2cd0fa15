"""A fake apt and dpkg without dependency resolution, and a repository whose signing key is a local file."""

from dataclasses import replace

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.transactions import PackageRepository
from tests.unit.host.resources.fake_system import CommandError

# The version 4 sample key of RFC 9580.
KEY_PACKET = bytes.fromhex(
    "98330453f35f0b16092b06010401da470f010107403f098994bdd916ed4053197934e4a87c80733a1280d62f8010992e43ee3b2406"
)
KEY_FINGERPRINT = "C959BDBAFA32A2F89A153B678CFDE12197965A9A"
DEBIAN_URL = "http://deb.example.org/debian"
NVIDIA_URL = "https://example.org/repos/debian12/x86_64"
NVIDIA_REPOSITORY = PackageRepository("nvidia", NVIDIA_URL, "file:///srv/nvidia.gpg", (KEY_FINGERPRINT,))
NVIDIA_ENTRY_PATH = "/etc/apt/sources.list.d/gpufleet-nvidia.sources"
NVIDIA_KEY_PATH = "/etc/apt/keyrings/gpufleet-nvidia.asc"


def publish_repository(fake_host, **overrides):
    """Create the key file of NVIDIA_REPOSITORY, and return that repository with `overrides`."""
    fake_host.write_files({"/srv/nvidia.gpg": KEY_PACKET})
    return replace(NVIDIA_REPOSITORY, **overrides)


class FakeApt:
    """Installs the pinned version of a package, or else the first one in `available`."""

    def __init__(self, system):
        self.installed = {}  # versions by name
        self.states = {}  # dpkg states other than "installed", by name
        self.held = set()
        self.available = []  # (name, version, URL), with the newest version first
        self.extra_simulation_output = ""  # stands for the dependencies of a transaction
        self.after_transaction = lambda: None  # stands for the packages' scripts
        system.add_handler("dpkg-query", self._run_dpkg_query)
        system.add_handler("dpkg ", self._run_dpkg)
        system.add_handler("apt-mark", self._run_apt_mark)
        system.add_handler("apt-cache", self._run_apt_cache)
        system.add_handler("apt-get", self._run_apt_get)

    def publish_packages(self, *names, version="1.0-1", url=DEBIAN_URL):
        self.available += [(name, version, url) for name in names]

    def _run_dpkg_query(self, argv):
        if "Status-Want" in argv[-1]:
            return "".join(
                f"{'hold' if name in self.held else 'install'} {name}\n" for name in {*self.installed, *self.held}
            )
        rows = ((name, version, self.states.get(name, "installed")) for name, version in self.installed.items())
        return "".join(f"{' '.join(row)}\n" for row in rows)

    def _run_dpkg(self, argv):
        for name in _list_operands(argv) if "--purge" in argv else ():
            del self.installed[name]

    def _run_apt_mark(self, argv):
        self.held = self.held | set(argv[2:]) if argv[1] == "hold" else self.held - set(argv[2:])

    def _run_apt_cache(self, argv):
        subcommand, *names = _list_operands(argv)
        if subcommand == "pkgnames":
            return "".join(f"{name}\n" for name in dict.fromkeys(name for name, _, _ in self.available))
        rows = (row for row in self.available if row[0] in names)
        return "".join(
            f"{name:>10} | {version:>10} | {url} bookworm/main amd64 Packages\n" for name, version, url in rows
        )

    def _run_apt_get(self, argv):
        subcommand, *operands = _list_operands(argv)
        if subcommand == "indextargets":
            return f"{DEBIAN_URL}/ bookworm\n"
        if subcommand == "update":
            return "Reading package lists...\n"
        removals = [operand[:-1] for operand in operands if operand.endswith("-")]
        versions = {name: self._select_version(name, argv) for name in operands if not name.endswith("-")}
        if "--simulate" in argv:
            lines = [f"Purg {name} [{self.installed[name]}]\n" for name in removals]
            lines += [f"Inst {name} ({version} Debian:12/stable [amd64])\n" for name, version in versions.items()]
            return "".join(lines) + self.extra_simulation_output
        self.installed = {
            name: version for name, version in (self.installed | versions).items() if name not in removals
        }
        self.states = {name: state for name, state in self.states.items() if name not in versions}
        return self.after_transaction()

    def _select_version(self, name, argv):
        versions = [version for available_name, version, _ in self.available if available_name == name]
        if not versions:
            raise CommandError(f"E: Unable to locate package {name}\n", 100)
        preferences = _read_preferences(argv)
        return next(
            (version for version in versions if f": {name}\nPin: version {version}\n" in preferences), versions[0]
        )


def _read_preferences(argv):
    for argument in argv:
        if argument.startswith("--option=Dir::Etc::Preferences="):
            with open(argument.rpartition("=")[2]) as file:
                return file.read()
    return ""


def _list_operands(argv):
    return [argument for argument in argv[1:] if not argument.startswith(("-", "/"))]
