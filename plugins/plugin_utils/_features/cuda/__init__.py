"""Installs CUDA toolkits with cuDNN and NCCL."""

from ..._feature_api.feature import Feature
from . import planner
from .config import CudaConfig, validate_toolkits

FEATURE = Feature(
    role_name="cuda",
    config_type=CudaConfig,
    task_name="CUDA toolkits",
    prefix_variables=("cuda",),
    warning_codes=("cuda-without-compiler", "cuda-without-nvcc"),
    validate_config=validate_toolkits,
    list_prefix_requirements=planner.list_prefix_requirements,
    list_findings=planner.list_findings,
    plan_prefix=planner.plan_prefix,
)
