"""Runs `MODULE:FUNCTION` of the package beside it, with JSON arguments on stdin and the result on stdout."""

import importlib
import json
import os
import sys
from pathlib import Path


def main() -> int:
    # Isolated mode leaves this folder off the path, along with every folder that the agent can write to.
    sys.path.insert(0, str(Path(__file__).parent))
    sys.dont_write_bytecode = True
    from chemistry.tool import ToolError

    # Libraries print from Python, C and Fortran, and none of that is the result.
    with os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace") as out:
        os.dup2(2, 1)
        module, function = sys.argv[1].split(":")
        arguments = json.load(sys.stdin.buffer)
        try:
            result = getattr(importlib.import_module(f"chemistry.{module}"), function)(**arguments)
        except (ToolError, OSError) as error:
            print(error, file=out)
            return 1
        except MemoryError:
            print("It ran out of memory. Try a smaller system, or have sandbox.memory_mb raised.", file=out)
            return 1
        compact = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        out.write(result if isinstance(result, str) else compact.encode(result))
    return 0


if __name__ == "__main__":
    sys.exit(main())
