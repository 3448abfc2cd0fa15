"""A script that runs `ansible-playbook` with this installation's collection and its inventory readers.

They are additions to the site's settings. Reading those from outside would load much of Ansible a second time.
"""

import gc
import os
import sys
import sysconfig
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    gc.disable()  # the modules that load now are never garbage
    from ansible.cli.playbook import main  # isort: skip # first, since it sets Ansible up
    from ansible import constants

    gc.freeze()
    gc.enable()
    # This process is gpufleet's own. Untuned, the collector takes a quarter of its time in a converged run.
    gc.set_threshold(100_000)
    os.register_at_fork(after_in_child=gc.freeze)  # so that workers do not copy the pages that they inherit
    settings: Any = constants
    settings.COLLECTIONS_PATHS.insert(0, sys.argv.pop(1))
    settings.INVENTORY_ENABLED = [
        "gpufleet.stack.ini" if name == "ini" else name for name in settings.INVENTORY_ENABLED
    ]
    settings.VARIABLE_PLUGINS_ENABLED = [
        "gpufleet.stack.host_group_vars" if name.removeprefix("ansible.builtin.") == "host_group_vars" else name
        for name in settings.VARIABLE_PLUGINS_ENABLED
    ]
    sys.argv[0] = str(Path(sysconfig.get_path("scripts"), "ansible-playbook"))  # it looks there for ssh's askpass
    main()
