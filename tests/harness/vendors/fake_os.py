"""This module makes a Debian 12 host with `cloud_kernel` report another OS and use its package manager."""

import os
import shutil

from tests.harness import HarnessError, Lab
from tests.harness.vendors import server
from tests.harness.vendors.package_sets import RPM_KERNEL


def configure_fake_os(lab: Lab, host: str, os_name: str) -> None:
    """Configure `host` to appear as `os_name`, such as rocky-9.6."""
    name, _, version = os_name.partition("-")
    major = version.partition(".")[0]
    packages, setup_script = (
        ("kmod", _render_ubuntu_setup_script(lab))
        if name == "ubuntu"
        else ("kmod rpm dnf-plugins-core", _render_rpm_setup_script(lab, name, major))
    )
    shutil.copy(lab.variables["lab_ca_bundle"], lab.directory / "hosts" / host / "home/authorities.pem")
    process = lab.run_script(
        host,
        f"""set -e
export https_proxy={lab.variables["lab_proxy"]} http_proxy={lab.variables["lab_proxy"]} DEBIAN_FRONTEND=noninteractive
apt="apt-get -qq -oAcquire::https::CaInfo=/home/authorities.pem -oAcquire::Languages=none"
$apt update
$apt install --no-install-recommends {packages}
rm /etc/apt/sources.list.d/debian.sources /etc/os-release
printf 'ID={name}\\nVERSION_ID="{version}"\\nPLATFORM_ID="platform:el{major}"\\n' > /etc/os-release
{setup_script}""",
    )
    if process.returncode:
        raise HarnessError(f"Could not configure {host} as {os_name}:\n{process.stdout[-2000:]}{process.stderr}")


def _render_ubuntu_setup_script(lab: Lab) -> str:
    server_url = server.get_server_url(lab)
    return f"""cat > /usr/share/keyrings/ubuntu.asc <<'END'
{(server.get_document_root(lab) / "key.asc").read_text()}END
echo 'deb [signed-by=/usr/share/keyrings/ubuntu.asc] {server_url}/ubuntu noble main' > /etc/apt/sources.list"""


def _render_rpm_setup_script(lab: Lab, name: str, major: str) -> str:
    entries = server.render_dnf_repository_entry(server.get_server_url(lab), "baseos", "base")
    if name == "rhel":
        extensions_repository = f"rhel-{major}-for-{os.uname().machine}-extensions-rpms"
        entries += server.render_dnf_repository_entry(
            server.get_server_url(lab), extensions_repository, "extensions", enabled=False
        )
    return f"""mkdir -p /etc/yum.repos.d /etc/dnf/vars
rm /etc/dnf/plugins/local.conf /usr/lib/python3/dist-packages/dnf-plugins/local.py # only Debian turns it on
mkdir -p /etc/rpm
echo '%_dbpath /var/tmp/rpmdb' > /etc/rpm/macros.lab # reading touches its files, which must not count as a change
echo {major} > /etc/dnf/vars/releasever
echo '{entries}' > /etc/yum.repos.d/{name}.repo
mv /usr/lib/modules/"$(uname -r)" /usr/lib/modules/{RPM_KERNEL}
echo {RPM_KERNEL} > /usr/lib/lab/osrelease"""
