"""Documentation that the modules share."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  site:
    description: Where gpufleet keeps its things on this host, and how the host reaches the network.
    type: dict
    required: true
    suboptions:
      prefix: {description: "The folder for software, caches and records.", type: str, required: true}
      scratch: {description: A folder for temporary files. Below the prefix where left out., type: str}
      owner: {description: The account that root acts as. For a prefix where root is squashed., type: str}
      inbox: {description: Where the action has put the controller's files. Leave it out., type: str}
      keys: {description: "Registry keys by reference. Where left out, they come from the declaration.", type: dict}
      network:
        description: The way out.
        type: dict
        suboptions:
          proxy: {description: The HTTP proxy., type: str}
          no_proxy: {description: Hosts that are reached directly., type: list, elements: str}
          certificates: {description: Further certificate authorities in PEM form., type: str}
          through_controller: {description: Download through the SSH connection., type: bool, default: false}
attributes:
  check_mode:
    description: Lists the very changes that a real run makes, also on a bare host.
    support: full
  diff_mode:
    description: Shows files and package lists. Never shows a key.
    support: partial
"""
