"""Writes every file that is generated from the two registries. With --check, it fails if one is outdated."""

import sys

from pydantic import BaseModel
lazy from generators import module_files, role_specs, site_playbook, variable_docs

if __name__ == "__main__":
    BaseModel.model_config["use_attribute_docstrings"] = True  # only here, since it would slow every run down
    texts = {}
    for generator in (module_files, role_specs, site_playbook, variable_docs):
        texts |= generator.generate_files()
    outdated = {path: text for path, text in texts.items() if not path.exists() or path.read_text("utf-8") != text}
    if outdated and "--check" in sys.argv:
        sys.exit(f"Outdated generated files: {', '.join(map(str, outdated))}. Run `make reference`.")
    for path, text in outdated.items():
        path.write_text(text, encoding="utf-8")
