"""Parsing of text cells that hold a list of numbers, as printed by Python, NumPy, PyTorch or JSON."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

# Type names and keyword arguments, as in `tensor([1.0], device='cuda:0')` and `array('d', [1.0])`.
_DECORATION = r"""[A-Za-z_][\w.]*\((?:['"]\w['"],)?|,?\s*[a-z_]+=[^\[\]]*$"""
_BRACKETS = r"[\[\](){}]"
_ITEM = r"[^\s,;|]+"
_NUMBER = re.compile(r"[-+]?((\d++\.?\d*+|\.\d++)(e[-+]?\d++)?|nan|inf)", re.IGNORECASE)
_MISSING_ITEMS = ("None", "null")
SAMPLE_SIZE = 20


def is_list_cell(cell: str) -> bool:
    """Return whether `cell` holds numbers in brackets, or several numbers with separators between them."""
    items = re.findall(_ITEM, re.sub(_BRACKETS, " ", re.sub(_DECORATION, " ", cell)))
    is_numeric = all(_NUMBER.fullmatch(item) or item in _MISSING_ITEMS for item in items)
    return is_numeric and len(items) > (0 if re.search(_BRACKETS, cell) else 1)


def parse_list_cells(column: "pl.Series") -> "pl.Series":
    """Return a text column as lists of floats, or unchanged if it does not hold lists.

    An item that is not a number becomes null, as does an empty list.
    """
    import polars as pl

    sample = column.filter(column.str.contains(r"\d")).head(SAMPLE_SIZE).to_list()
    if 2 * sum(map(is_list_cell, sample)) <= len(sample):
        return column
    text = column.str.replace_all(_DECORATION, " ").str.replace_all(_BRACKETS, " ")
    if not text.str.contains(r"\d\.").any() and text.str.contains(r"\d,?\s+-?\d|[;|]").any():
        text = text.str.replace_all(r"(\d),(\d)", "$1.$2")  # decimal commas
    lists = text.str.extract_all(_ITEM).cast(pl.List(pl.Float64), strict=False)
    return pl.select(pl.when(lists.list.len() > 0).then(lists)).to_series().alias(column.name)
