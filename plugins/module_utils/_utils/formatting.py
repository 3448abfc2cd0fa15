"""Formats values for messages."""

from collections.abc import Sequence


def format_truncated_list(items: Sequence[str], max_items: int = 3) -> str:
    """Join the first `max_items` of `items` and count the rest, as in "a, b, c and 4 more"."""
    return ", ".join(items[:max_items]) + (f" and {len(items) - max_items} more" if items[max_items:] else "")
