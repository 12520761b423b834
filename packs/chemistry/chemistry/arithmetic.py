"""Arithmetic in double precision. numexpr calls `eval`, so it is given only what has been checked node by node."""

import ast
import math

from .tool import ToolError

CONSTANTS = {"pi": math.pi, "e": math.e}
TRIGONOMETRY = [f"{arc}{name}{h}" for arc in ("", "arc") for h in ("", "h") for name in ("sin", "cos", "tan")]
FUNCTIONS = ["sqrt", "abs", "exp", "expm1", "log", "log2", "log10", "log1p", "floor", "ceil", *TRIGONOMETRY, "arctan2"]
OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow)


def calculator(expression: str) -> str:
    import numexpr

    try:
        checked = ast.unparse(_checked(ast.parse(" ".join(expression.split()), mode="eval").body))
        value = numexpr.evaluate(checked, local_dict=CONSTANTS, global_dict={}).item()
    except SyntaxError as error:
        raise ToolError(f"That is not an expression: {error.msg}.") from error
    except (RecursionError, MemoryError) as error:
        raise ToolError("The expression is nested too deeply. Evaluate it in parts.") from error
    except ArithmeticError:
        value = math.nan
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ToolError(f"The expression cannot be evaluated: {error}") from error
    if isinstance(value, complex) or not math.isfinite(value):
        raise ToolError("It has no finite real value: look for a division by zero, an overflow or a negative root.")
    return f"{value + 0.0:.15g}"


def _checked(node: ast.expr) -> ast.expr:
    match node:
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
            # As integers, products would wrap around and 9**9**9 would run for hours.
            return ast.Constant(float(value))
        case ast.Name(id=name) if name in CONSTANTS:
            return node
        case ast.UnaryOp(op=ast.UAdd() | ast.USub()):
            return ast.UnaryOp(node.op, _checked(node.operand))
        case ast.BinOp(op=ast.BitXor()):
            raise ToolError("Write a power as **, not ^.")
        case ast.BinOp() if isinstance(node.op, OPERATORS):
            return ast.BinOp(_checked(node.left), node.op, _checked(node.right))
        case ast.Call(func=ast.Name(id=name), keywords=[]) if name in FUNCTIONS:
            if len(node.args) != (count := 2 if name == "arctan2" else 1):
                raise ToolError(f"{name} takes {count} argument{'s' * (count - 1)}.")
            return ast.Call(node.func, [_checked(argument) for argument in node.args], [])
    raise ToolError(
        f"{ast.unparse(node)[:80]} is not allowed. Use numbers, + - * / // % **, pi, e and {', '.join(FUNCTIONS)}."
    )
