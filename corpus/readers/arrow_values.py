"""Converts Arrow rows to Python values, including the times that `datetime` cannot represent."""

from typing import Any

import pyarrow as pa


def convert_to_python(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """Returns a dictionary for each row of `batch`. Times do not depend on whether pandas is installed.

    Nanosecond times become ISO strings, and times that Python cannot represent become integers.
    """
    columns = [
        [_convert_scalar(scalar) for scalar in column] if _has_time(column.type) else column.to_pylist()
        for column in batch.columns
    ]
    names = batch.schema.names
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def _has_time(data_type: pa.DataType) -> bool:
    child_types = (data_type.field(index).type for index in range(data_type.num_fields))
    return pa.types.is_temporal(data_type) or any(map(_has_time, child_types))


def _convert_scalar(scalar: pa.Scalar) -> Any:
    if not scalar.is_valid or not _has_time(scalar.type):
        return scalar.as_py()
    if pa.types.is_struct(scalar.type):
        return {name: _convert_scalar(value) for name, value in scalar.items()}
    if pa.types.is_map(scalar.type):
        return [[_convert_scalar(value) for value in entry.values()] for entry in scalar.values]
    if not pa.types.is_temporal(scalar.type):
        return [_convert_scalar(value) for value in scalar.values]
    try:
        return _format_nanoseconds(scalar) if getattr(scalar.type, "unit", None) == "ns" else scalar.as_py()
    except ValueError, OverflowError, LookupError:  # a year past 9999, or an unknown time zone
        return scalar.value


def _format_nanoseconds(scalar: pa.Scalar) -> str:
    microseconds, nanoseconds = divmod(scalar.value, 1000)
    digits = f"{nanoseconds:03}" if nanoseconds else ""
    if pa.types.is_duration(scalar.type):
        text = str(pa.scalar(microseconds, pa.duration("us")).as_py())
        return text + (".000000" if digits and "." not in text else "") + digits
    data_type = pa.timestamp("us", scalar.type.tz) if pa.types.is_timestamp(scalar.type) else pa.time64("us")
    text = pa.scalar(microseconds, data_type).as_py().isoformat(timespec="microseconds" if digits else "auto")
    end = text.find(".") + len(".000000")
    return text[:end] + digits + text[end:]
