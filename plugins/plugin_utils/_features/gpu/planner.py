"""Plans the resources of the role gpu: each GPU's settings, and the unit that reapplies them at boot."""

from collections.abc import Iterator
from typing import Any

from ....module_utils._core.original_values import get_record_path
from ....module_utils._resources.files.resource import FILES, FileSpec
from ....module_utils._resources.gpu.cdi import CDI_SPEC_PATH
from ....module_utils._resources.gpu.original_settings import SETTING_SCOPE
from ....module_utils._resources.gpu.resource import BOOT_LINK, BOOT_SCRIPT, BOOT_UNIT, GPU, GpuSettingsSpec
from ....module_utils._utils.errors import HostError
from ..._feature_api.contexts import PlanContext
from ..._feature_api.resource import Resource
from ..._feature_api.templates import render_template
from .config import GpuConfig, GpuSettings
from .layouts import get_mig_layouts, list_gpu_settings


def plan_resources(context: PlanContext[GpuConfig]) -> Iterator[Resource[Any]]:
    """Yield the boot unit and the GPU settings of the host in `context`."""
    config, driver_plan, loaded_driver = context.config, context.host_class.driver, context.facts.loaded_driver
    gpu_count = len(context.host_class.current_hardware.gpus)
    if not gpu_count or not (config.gpu or driver_plan.choice or driver_plan.will_remove):
        return
    if loaded_driver and not loaded_driver.kernel_module_type:
        raise HostError("Under WSL, Windows controls the GPU settings. Remove gpufleet_gpu for this host.")
    if driver_plan.will_remove:
        yield Resource(GPU, GpuSettingsSpec(absent=True))
        return
    gpus = tuple(list_gpu_settings(config.gpu or GpuSettings(), gpu_count))
    should_restore = bool(config.gpu)  # without the variable, settings from earlier runs are kept
    layouts = get_mig_layouts(config, gpu_count)
    script = render_template(
        "gpu",
        "gpufleet-gpu.sh",
        cards=gpus,
        spec=CDI_SPEC_PATH,
        record=get_record_path(SETTING_SCOPE),
        restored=[index for index in range(gpu_count) if should_restore and index not in layouts],
        kept=() if should_restore else range(gpu_count),
    )
    files = (
        FileSpec(str(BOOT_SCRIPT), script, mode=0o755),
        FileSpec(str(BOOT_UNIT), render_template("gpu", "gpufleet-gpu.service", script=BOOT_SCRIPT)),
        FileSpec(str(BOOT_LINK), link_target=str(BOOT_UNIT)),
    )
    yield Resource(FILES, files)
    yield Resource(GPU, GpuSettingsSpec(gpus, context.container_toolkit.will_install, restore_originals=should_restore))
