"""Finds a GPU by an informal name or by a line of lspci output."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
lazy from difflib import SequenceMatcher

from ....module_utils._utils.formatting import format_truncated_list
from .rows import GpuRow

_BRANDS = frozenset({"nvidia", "geforce", "tesla", "corporation"})
_TOKEN_PATTERN = re.compile(r"geforce|tesla|quadro|nvidia|rtx|gtx?(?=\d)|pro|\d+(?=ti|super|ada|[gr]tx?)|[a-z0-9]+")
_VARIANT_TOKEN_PATTERN = re.compile(
    r"\d+gb?|sxm\d?|pcie?|e|hbm\w*|gddr\w+|nvl\d*|laptop|mobile|gpu|with|max|q|design|lhr|mig|oem|[hd]gx|generation"
)
_LSPCI = re.compile(r"\b(?P<chip>(?:G[A-Z]|TU|AD)\d{2,3}[A-Z]?)[\w-]* \[(?!10de:)(?P<boards>[^]]+)]", re.IGNORECASE)
_LSPCI_QUALIFIERS = re.compile(
    r"\b(?:rev\. ?\w+|lite hash rate|refresh|(?:engineering )?sample|\d+-bit|"
    r"mac edition|\d+ gb|converged accelerator)\b",
    re.IGNORECASE,
)
_MAX_LISTED_CANDIDATES = 8


class UnknownGpuError(ValueError):
    """A GPU name is unknown or ambiguous. The message lists the candidates."""


@cache
def _split_name_tokens(name: str) -> frozenset[str]:
    return frozenset(_TOKEN_PATTERN.findall(name.lower())) - _BRANDS


def parse_lspci_names(text: str) -> list[str]:
    """Return the GPU names to try for the lspci line `text`, or none if it is not such a line.

    lspci prints the chip and then the boards that share the PCI id: GA102 [GeForce RTX 3090]. The tables include the
    chip only for boards that were made with several chips, so the names with the chip come first.
    """
    line_match = _LSPCI.search(text)
    if not line_match:
        return []
    boards = [board.strip() for board in _LSPCI_QUALIFIERS.sub("", line_match["boards"]).split("/")]
    boards = [
        re.sub(r"(?i)\bmobile\b", "Laptop GPU", board)
        for board in boards
        if re.search(r"(?i)\d\d|titan|[a-z]\d", board)
    ]
    chips = dict.fromkeys((line_match["chip"], line_match["chip"][:5]))
    return (
        [f"{board} ({chip})" for board in boards for chip in chips]
        + boards
        + [board.removeprefix("Quadro ") for board in boards]
    )


def find_gpu(text: str, gpus: Sequence[GpuRow]) -> GpuRow:
    """Return the row of `gpus` that `text` names, or raise UnknownGpuError.

    GTX and RTX are often confused, so a name that is unknown with one is retried with the other.
    """
    swapped = re.sub(r"([gr])tx", lambda match: "rtx" if match[1] == "g" else "gtx", text.lower())
    names = parse_lspci_names(text) or [text, swapped]
    ambiguity_errors = []
    for name in names:
        try:
            if gpu := _match_gpu_name(name, gpus):
                return gpu
        except UnknownGpuError as error:
            ambiguity_errors.append(error)
            if name == text:
                break
    if ambiguity_errors:
        raise ambiguity_errors[-1]
    similar_gpus = _find_similar_gpus((parse_lspci_names(text) or [text])[-1], gpus)
    raise UnknownGpuError(
        f"There is no GPU named {text!r} in the tables. The nearest are {_format_candidates(similar_gpus)}."
    )


def _match_gpu_name(text: str, gpus: Sequence[GpuRow]) -> GpuRow | None:
    """Return the row of `gpus` that matches `text`, if any.

    An exact match is preferred to a name that contains all tokens. Both are retried without memory size and form
    factor.
    """
    all_tokens = _split_name_tokens(text)
    for tokens in (all_tokens, frozenset(token for token in all_tokens if not _VARIANT_TOKEN_PATTERN.fullmatch(token))):
        partial_matches = [gpu for gpu in gpus if tokens and tokens <= _split_name_tokens(gpu.name)]
        matches = [gpu for gpu in partial_matches if tokens == _split_name_tokens(gpu.name)] or partial_matches
        if len({(gpu.capability, gpu.kernel_modules) for gpu in matches}) > 1:
            raise UnknownGpuError(f"The GPU name {text!r} is ambiguous. It could be {_format_candidates(matches)}.")
        if matches:
            return _merge_equivalent_gpus(matches, tokens)
    return None


def _merge_equivalent_gpus(gpus: Sequence[GpuRow], tokens: frozenset[str]) -> GpuRow:
    """Return one row for the equivalent `gpus`, with the name cut after the last of `tokens`."""
    shortest = min(gpus, key=lambda gpu: len(gpu.name))
    if len(gpus) == 1:
        return shortest
    end = max(token.end() for token in _TOKEN_PATTERN.finditer(shortest.name.lower()) if token[0] in tokens)
    return replace(shortest, name=shortest.name[:end], pci_ids=(), datacenter=all(gpu.datacenter for gpu in gpus))


def _find_similar_gpus(text: str, gpus: Sequence[GpuRow]) -> list[GpuRow]:
    def compute_similarity(gpu: GpuRow) -> float:
        model_tokens = [
            token
            for token in _TOKEN_PATTERN.findall(gpu.name.lower())
            if token not in _BRANDS and not _VARIANT_TOKEN_PATTERN.fullmatch(token)
        ]
        return SequenceMatcher(None, query, "".join(model_tokens)).ratio()

    query = "".join(token for token in _TOKEN_PATTERN.findall(text.lower()) if token not in _BRANDS)
    return sorted(gpus, key=compute_similarity, reverse=True)[:5]


def _format_candidates(gpus: Sequence[GpuRow]) -> str:
    """List `gpus` with one of each compute capability first, so that truncation hides no capability."""
    representatives = {gpu.capability: gpu for gpu in reversed(gpus)}.values()
    ordered = sorted(gpus, key=lambda gpu: gpu not in representatives)
    return format_truncated_list(list(map(str, ordered)), _MAX_LISTED_CANDIDATES)
