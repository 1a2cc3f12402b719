"""Finds kernels in PTX and lists their instructions, without understanding them as the verifier does."""

import re
from typing import NamedTuple

from kctl_core.calls import CompiledProgram, Program
from kctl_core.counters import Values

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_HEADER = re.compile(r"^[ \t]*(?:\.\w+\s+)*\.(entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)", re.MULTILINE)
_BRACE = re.compile(r"//[^\n]*|[{};]")
_NOT_AN_INSTRUCTION = re.compile(r"^\s*\.(?:loc|file)\b.*$|^\s*[\w$]+:(?!:)", re.MULTILINE)
_HALF_ARITHMETIC = re.compile(r"\b(?:add|sub|mul|fma)(?:\.\w+)*\.b?f16")


class Definition(NamedTuple):
    """Where a kernel or function lies in its PTX."""

    is_kernel: bool
    start: int
    body: int
    end: int


def definitions(ptx: str) -> dict[str, Definition]:
    """By symbol. Mere declarations are left out."""
    found = {}
    for header in _HEADER.finditer(ptx):
        depth = body = 0
        for mark in _BRACE.finditer(ptx, header.end()):
            depth += (mark[0] == "{") - (mark[0] == "}")
            if depth and not body:
                body = mark.end()
            if not depth and mark[0] == "}":
                found[header[2]] = Definition(header[1] == "entry", header.start(), body, mark.end())
            if not depth and mark[0] in ";}":
                break
    return found


def ptx_instructions(ptx: str, symbol: str) -> list[str] | None:
    """Of the kernel and the functions that it calls, one a line."""
    ptx = _COMMENT.sub("", ptx)
    bodies = {name: ptx[each.body : each.end - 1] for name, each in definitions(ptx).items()}
    if symbol not in bodies:
        return None
    reached = [symbol]
    for name in reached:
        named = dict.fromkeys(re.findall(r"[\w$]+", bodies[name]))
        reached += [other for other in named if other in bodies and other not in reached]
    text = _NOT_AN_INSTRUCTION.sub("", "\n".join(bodies[name] for name in reached)).replace(
        f"{symbol}_param", "param"
    )
    statements = (" ".join(statement.lstrip("{} \t\n").split()) for statement in text.split(";"))
    return [statement for statement in statements if statement[:1].isalpha() or statement.startswith("@")]


def without_false_halves(counters: Values, program: Program) -> Values:
    """ptxas uses half-precision instructions for moves and conversions too, which counters take for work."""
    if "flops_fp16" not in counters or not isinstance(program, CompiledProgram):
        return counters
    instructions = ptx_instructions(program.binary.assembly, program.kernel.symbol)
    if instructions is None or any(map(_HALF_ARITHMETIC.search, instructions)):
        return counters
    return {**counters, "flops_fp16": 0}
