"""Publishes driver packages to FakeApt, and fakes the kernel modules that DKMS builds from them."""

from pathlib import Path

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.driver.transaction import DriverSpec
from tests.unit.host.resources.fake_system import KERNEL
from tests.unit.host.resources.packages.fake_apt import DEBIAN_URL

OLD_RELEASE, NEW_RELEASE = "570.172.08", "580.95.05"
MODULE_PACKAGE, LIBRARY_PACKAGE, HEADERS_PACKAGE = "nvidia-kernel-open-dkms", "libcuda1", f"linux-headers-{KERNEL}"
BUILD_LOG_PATH = f"/var/lib/dkms/nvidia/{NEW_RELEASE}/build/make.log"
BUILD_LOG = f"""DKMS make.log for nvidia-{NEW_RELEASE} for kernel {KERNEL} (x86_64)
nvidia/nv-mmap.c:12:5: warning: unused variable 'ret'
nvidia/nv-mmap.c:40:9: error: implicit declaration of function 'follow_pfn'
"""


def build_spec(**overrides):
    """Return the spec of the distribution's open driver NEW_RELEASE, with `overrides`."""
    defaults = {
        "version": NEW_RELEASE,
        "kernel_modules": "open",
        "source": "distro",
        "packages": (MODULE_PACKAGE, LIBRARY_PACKAGE),
        "headers_package": "linux-headers-{kernel}",
    }
    return DriverSpec(**defaults | overrides)


class FakeDriver:
    """A module file contains the output of modinfo for it."""

    def __init__(self, system, apt):
        self._host, self._apt = system.host, apt
        self.publish_releases(DEBIAN_URL)
        apt.publish_packages(HEADERS_PACKAGE, "linux-headers-amd64", version="6.1.27-1")
        system.add_executable("/usr/sbin/modinfo")
        system.add_handler("/usr/sbin/modinfo", lambda argv: Path(argv[1]).read_text())
        system.add_handler("dkms autoinstall", lambda argv: self.build_module(argv[-1]))
        system.host.add_command("depmod")

    def publish_releases(self, url):
        for release in (NEW_RELEASE, OLD_RELEASE):
            self._apt.publish_packages(MODULE_PACKAGE, LIBRARY_PACKAGE, version=f"{release}-1", url=url)

    def install_release(self, release):
        """Install the packages of `release`, the kernel headers and the module, as an admin would."""
        self._apt.installed |= dict.fromkeys((MODULE_PACKAGE, LIBRARY_PACKAGE), f"{release}-1")
        self.add_kernel(KERNEL)
        self.build_module(KERNEL)

    def add_kernel(self, kernel):
        """Install the image and the headers of `kernel`."""
        self._host.write_files({f"/boot/vmlinuz-{kernel}": "", f"/lib/modules/{kernel}/build/Makefile": ""})

    def build_module(self, kernel):
        release = self._apt.installed[MODULE_PACKAGE].partition("-")[0]
        modinfo_output = f"version:        {release}\nlicense:        Dual MIT/GPL\n"
        self._host.write_files(
            {
                f"/lib/modules/{kernel}/modules.dep": "updates/dkms/nvidia.ko:\n",
                f"/lib/modules/{kernel}/updates/dkms/nvidia.ko": modinfo_output,
            }
        )
