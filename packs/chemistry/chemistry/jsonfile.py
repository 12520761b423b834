"""Reads JSON files, with no library."""

import json
from typing import Any

from .tool import ToolError, existing_file

MAX_FILE_BYTES = 64 << 20
# The server drops the middle of a longer result, which would no longer be JSON.
MAX_RESULT_BYTES = 2 << 20


def read_json(path: str) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not a number")

    file = existing_file(path)
    if file.stat().st_size > MAX_FILE_BYTES:
        raise ToolError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB.")
    try:
        data = json.loads(file.read_bytes(), parse_constant=refuse)
        json.dumps(data, allow_nan=False)  # 1e999 parses as infinity.
    except (ValueError, RecursionError) as error:
        raise ToolError(f"{path} is not valid JSON: {error}") from error
    return data


def extract_output_json(json_file: str) -> str:
    text = json.dumps(read_json(json_file), ensure_ascii=False, separators=(",", ":"))
    if len(text.encode(errors="replace")) > MAX_RESULT_BYTES:
        raise ToolError(f"{json_file} holds more than {MAX_RESULT_BYTES >> 20} MiB. Search it, or read it in parts.")
    return text
