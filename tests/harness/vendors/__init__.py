"""This package serves signed fakes of NVIDIA's and the distributions' repositories to real apt and dnf.

The packages have the vendors' names, versions, dependencies and conflicts, and minimal contents.
"""

from tests.harness.vendors.fake_os import configure_fake_os
from tests.harness.vendors.server import serve_repositories

__all__ = ["configure_fake_os", "serve_repositories"]
