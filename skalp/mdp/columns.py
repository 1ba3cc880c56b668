"""Matching the columns of a data frame to the names of the state's coordinates."""

import difflib
import re
from collections.abc import Sequence
from typing import Any


def select_state_columns(states: Any, names: Sequence[str] | None) -> Any:
    """The columns of a DataFrame, or the entries of a Series, that ``names`` label, in that order.

    Letter case, spacing and extra columns are ignored. Labels that resemble no name are read by position.
    """
    if not names or not hasattr(states, "iloc"):
        return states
    labels = [str(label) for label in getattr(states, "columns", states.index)]
    keys, name_keys = (list(map(_normalize_label, texts)) for texts in (labels, names))
    matches = [
        [i for i, label in enumerate(labels) if label == name]
        or [i for i, key in enumerate(keys) if key == name_key]
        for name, name_key in zip(names, name_keys, strict=True)
    ]
    indices = [hits[0] for hits in matches if len(hits) == 1]
    if len(set(indices)) == len(names):
        return states.take(indices, axis=states.ndim - 1)
    texts = [key for key in keys if not key.isdigit()]
    if not any(matches) and not any(_is_similar(key, name) for key in texts for name in name_keys):
        return states
    unmatched = [name for name, hits in zip(names, matches, strict=True) if len(hits) != 1] or list(names)
    raise ValueError(
        f"The labels {labels} do not match the state's names: expected exactly one for each of {unmatched}. "
        "Rename them, or pass .to_numpy() to read the values by position."
    )


def _normalize_label(label: str) -> str:
    return re.sub(r"[\s_-]", "", label).casefold()


def _is_similar(label: str, name: str) -> bool:
    is_substring = min(len(label), len(name)) > 2 and (label in name or name in label)
    return is_substring or difflib.SequenceMatcher(a=label, b=name).ratio() >= 0.6
