"""Reads what an AWS region has for a site."""

from __future__ import annotations

DOCUMENTATION = r"""
module: ec2_survey
short_description: Read what an AWS region has for a site
description:
  - Lists the site's key pair, security groups and instances, the newest images, the subnets, and the zones that offer
    each instance type. It changes nothing.
  - It takes the connection options and environment variables of the collection C(amazon.aws).
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.read_only]
requirements: [amazon.aws, boto3]
options:
  query:
    description: The C(site), and the C(types) and C(images) that it may launch.
    type: dict
    required: true
"""

EXAMPLES = r"""
- name: Read the region
  gpufleet.stack.ec2_survey:
    region: us-east-1
    query: {site: lab, types: [g6.xlarge]}
"""

RETURN = r"""
found:
  description: The C(key_pair), C(groups), C(instances), C(images), C(subnets) and C(offerings).
  returned: success
  type: dict
"""


from ..module_utils._core.argument_spec import build_option_spec
from ..module_utils._facts.ec2_region import Ec2RegionQuery, describe_region
from ..module_utils._utils.serialization import deserialize, serialize


def main() -> None:
    # Here, so that the documentation can be read without them.
    from botocore.exceptions import BotoCoreError, ClientError

    from ansible_collections.amazon.aws.plugins.module_utils.modules import AnsibleAWSModule

    module = AnsibleAWSModule(
        argument_spec={"query": {**build_option_spec(Ec2RegionQuery), "required": True}}, supports_check_mode=True
    )
    try:
        region_state = describe_region(module.client("ec2"), deserialize(Ec2RegionQuery, module.params["query"]))
    except (BotoCoreError, ClientError) as error:
        module.fail_json(msg=f"EC2 in {module.region} cannot be read: {error}")
    module.exit_json(changed=False, found=serialize(region_state))


if __name__ == "__main__":
    main()
