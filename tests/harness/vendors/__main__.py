"""This module implements the command `python -m tests.harness.vendors LAB [HOST=OS ...]`."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.harness import HarnessError, Lab
from tests.harness.vendors import configure_fake_os, serve_repositories


def main() -> None:
    """Serve the repositories, configure each fake OS, and print `mirrors` and `fingerprints` for gpufleet_network."""
    lab, os_by_host = Lab(sys.argv[1]), dict(argument.split("=") for argument in sys.argv[2:])
    try:
        network = serve_repositories(
            lab, include_rpms=not all(os_name.startswith(("debian", "ubuntu")) for os_name in os_by_host.values())
        )
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda host: configure_fake_os(lab, host, os_by_host[host]), os_by_host))
    except HarnessError as error:
        sys.exit(str(error))
    print(json.dumps(network))


if __name__ == "__main__":
    main()
