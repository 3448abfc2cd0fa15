"""These tests cover the activation of an environment through its modulefile and through conda."""

import os
from unittest import mock

from tests.integration.environments.local_site import ARCH


def test_conda_activates_reserved_name_and_ignores_user_site(local_site, prefix, tmp_path, run_with_modules):
    name = "base"
    local_site.apply_changes(envs={"name": name, "python": "3.12", "pip": "six==1.17.0"}, conda={})
    user_site = tmp_path / ".local/lib/python3.12/site-packages"
    user_site.mkdir(parents=True)
    (user_site / "six.py").write_text("__version__ = '1.10.0'")
    (user_site / "unlocked.py").touch()
    program = "-c 'import six; print(six.__version__)'"
    for command in (
        f"module load {name}; ! python -c 'import unlocked' 2>/dev/null || exit; python",
        f"module load conda; conda activate {name}; ! python -c 'import unlocked' 2>/dev/null || exit; python",
        f"module load conda; conda run --name {name} python",
        f"{prefix}/{ARCH}/envs/{name}/bin/python",
    ):
        assert run_with_modules(prefix, f"{command} {program}").strip() == "1.17.0"
    create_command = (
        "module load conda; conda create --yes --quiet --offline --name mine >/dev/null; conda activate mine"
    )
    assert (
        run_with_modules(prefix, f"{create_command}; echo $CONDA_PREFIX").splitlines()[-1]
        == f"{tmp_path}/.conda/envs/mine"
    )


def test_module_sets_pip_proxy_and_mirror_unless_user_set_them(
    local_site, build_venv_config, server_url, prefix, run_with_modules
):
    local_site.apply_changes(envs=build_venv_config())
    print_command = 'echo "${PIP_PROXY-none} ${PIP_INDEX_URL-none}"'
    proxy, mirror = "http://proxy.example.org:3128", "https://pypi.example.org/simple"
    for network, expected in (
        ({"proxy": proxy}, f"{proxy} none"),
        ({"proxy": "http://user1:secret@proxy.example.org:3128"}, "none none"),
        ({"proxy": proxy, "mirrors": {"pypi": mirror}, "no_proxy": [".example.org"]}, f"none {mirror}"),
        ({"proxy": proxy, "mirrors": {"pypi": mirror}}, f"{proxy} {mirror}"),
    ):
        with mock.patch.dict(os.environ):  # the host module exports the proxy
            assert local_site.apply_changes(envs=build_venv_config(), network=network) == []
        assert (
            run_with_modules(prefix, f"module load a; {print_command}; module unload a; {print_command}")
            == f"{expected}\nnone none\n"
        )
    script = f"export PIP_INDEX_URL=mine; module load a; {print_command}; module unload a; {print_command}"
    assert run_with_modules(prefix, script) == f"{proxy} mine\nnone mine\n"
