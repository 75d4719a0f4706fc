"""A typed file's columns, with their value labels and the user's codes for missing values."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_bool_dtype, is_float_dtype

from glmmsim.errors import GlmmsimError
from glmmsim.formula import quote_name
from glmmsim.formula.values import label_of
from glmmsim.reading.cells import numeric_codes
from glmmsim.reading.options import FileOptions
from glmmsim.reading.sniffing import tidy
from glmmsim.reading.wanted import Wanted


class Stored(NamedTuple):
    values: pd.Series
    labels: Mapping[Any, str] | None = None
    is_single: bool = False
    """Whether to undo single precision, in which 0.2 is 0.200000003."""
    is_categorical: bool = False


def frame_of(
    columns: Mapping[str, Stored], options: FileOptions, wanted: Wanted, notes: list[str]
) -> pd.DataFrame:
    frame = {}
    for name, stored in columns.items():
        values, labels = stored.values, stored.labels or {}
        if stored.is_single and is_float_dtype(values):
            digits = pa.array(values.to_numpy(np.float32)).cast(pa.string())
            values = pd.Series(digits.cast(pa.float64()).to_numpy())
        if options.missing:
            values = _without_missing(values, labels, options.missing_words)
        elif name in wanted.names and values.dtype.kind == "O":
            notes += _doubtful_words(name, values, options)
        if labels:
            values = _labelled(name, values, labels, options, wanted, notes)
        frame[name] = values.astype("category") if stored.is_categorical else values
    return pd.DataFrame(frame, copy=False)


def _doubtful_words(name: str, values: pd.Series, options: FileOptions) -> list[str]:
    """These formats have missing values of their own, so NA may be Namibia."""
    if not (found := values[values.isin(options.missing_words)]).size:
        return []
    word = found.iloc[0]
    advice = f"If it means missing, give {options.interface.spell('missing', word)}."
    return [f"Column {name!r} has the text {word!r}, which is kept as a value. {advice}"]


def _without_missing(
    values: pd.Series, labels: Mapping[Any, str], words: tuple[str, ...]
) -> pd.Series:
    """A code matches a number by its value, and text or a value's label by its spelling too."""
    codes = [*numeric_codes(words), *(code for code in labels if tidy(labels[code]) in words)]
    if is_float_dtype(values):
        numbers = [code for code in codes if not isinstance(code, str)]
        return values.mask(values.isin(np.array(numbers, dtype=values.dtype.type)))
    if is_bool_dtype(values) or pd.api.types.infer_dtype(values) == "mixed":
        return values
    distinct = pd.Series(values.dropna().unique().tolist(), dtype=object)
    texts = distinct.map(lambda value: tidy(str(value)))
    coded = texts.isin(words) | distinct.isin(codes)
    coded |= pd.to_numeric(texts, errors="coerce").isin(codes)
    if not coded.any():
        return values
    gaps = values.isin(distinct[coded].tolist())
    return (values.convert_dtypes() if values.dtype.kind in "iu" else values).mask(gaps)


def _labelled(
    name: str,
    values: pd.Series,
    labels: Mapping[Any, str],
    options: FileOptions,
    wanted: Wanted,
    notes: list[str],
) -> pd.Series:
    """A factor in the order of its values, unless labels only mark some points on a scale."""
    codes, present = pd.factorize(values.mask(values == ""), sort=True)
    named = np.array([bool(labels.get(value, "").strip()) for value in present], dtype=bool)
    is_text = not pd.api.types.is_numeric_dtype(present)
    if not named.any():
        return values
    if 2 * named.sum() >= len(present) or is_text or name in wanted.labels:
        plain = [str(value) if is_text else label_of(value) for value in present]
        levels = [tidy(labels.get(v, "")) or own for v, own in zip(present, plain, strict=True)]
        counts = Counter(levels)
        levels = [
            level if counts[level] == 1 else f"{level} ({own})"
            for level, own in zip(levels, plain, strict=True)
        ]
        return pd.Series(pd.Categorical.from_codes(codes, levels))
    if name in wanted.names:
        numbers = present.to_numpy(float)
        scale = numbers[~named]
        reach = np.diff(scale).max(initial=1)
        for value in numbers[named]:
            near = scale[0] - reach <= value <= scale[-1] + reach and not value < 0 <= scale[0]
            if not (near or value == 0):
                raise GlmmsimError(
                    f"Column {name!r} holds numbers, but {label_of(value)} stands for "
                    f"{labels[value]!r} in row {np.argmax(values == value) + 1}. If that is no "
                    f"answer, give {options.interface.spell('missing', label_of(value))}. If the "
                    f"column is categorical, write factor({quote_name(name)})."
                )
        listed = ", ".join(f"{label_of(value)} is {labels[value]!r}" for value in numbers[named])
        notes.append(f"Column {name!r} is read as numbers, of which {listed}.")
    return values
