"""Skipping laps must hide nothing that running every lap finds."""

import os
import random
from collections import Counter

from kctl_verifier import Launch, parse
from kctl_verifier.emulation.world import Setup
from kctl_verifier.exploration import skipping
from kctl_verifier.program.lowering import lower
from kctl_verifier.runs import emulate
from kctl_verifier.subject import Subject

PROGRAMS = int(os.environ.get("KCTL_RANDOM_PROGRAMS", 150))
LAPS = 120
# All threads store to one word in a lap where `p` differs from what it was in the first.
_FRAME = """.version 8.0
.target sm_90
.address_size 64
.entry random() .maxntid 64, 1, 1 {{
.shared .align 4 .b8 s[1024]; .local .align 4 .b8 cell[4];
.reg .pred p, first, go; .reg .b32 t, a, b, r, x, lap; .reg .b16 h; .reg .b64 d;
mov.u32 t, %tid.x; mov.u32 lap, 0; mov.u32 a, {a}; {start} st.local.u32 [cell], a;
{test} mov.pred first, p;
again:
{test} xor.pred p, p, first; mov.u32 x, s; @p st.shared.u32 [x], t;
bar.sync 0;
{step} add.u32 b, b, {db}; add.u32 lap, lap, 1; setp.{ending} go, lap, {laps}; @go bra again;
{test} xor.pred p, p, first; and.pred p, p, {after}; mov.u32 x, s; @p st.shared.u32 [x], t;
}}
"""
_STARTS = ("mov.u32 b, 7;", "shr.u32 b, t, 5;", "mov.u32 b, t;")
_STEPS = (
    "add.u32 a, a, {da};",
    "add.u32 a, a, {da};",
    "ld.local.u32 a, [cell]; add.u32 a, a, {da}; st.local.u32 [cell], a;",
    "setp.gt.u32 go, lap, 60; add.u32 a, a, {da}; @go add.u32 a, a, 1;",
    "add.u32 a, a, {da}; min.s32 a, a, {limit};",
)
_TESTS = (
    "setp.{relation}.{sign}32 p, a, {limit};",
    "setp.{relation}.{sign}32 p, {limit}, a;",
    "add.u32 r, a, b; setp.{relation}.{sign}32 p, r, {limit};",
    "setp.{relation}.{sign}32 p, a, b;",
    "mul.lo.u32 r, a, 524288; setp.{relation}.{sign}32 p, r, 0;",
    "shl.b32 r, a, 18; setp.{relation}.{sign}32 p, r, 0;",
    "mul.wide.{sign}32 d, a, 3; setp.{relation}.{sign}64 p, d, {limit};",
    "cvt.{sign}64.{sign}32 d, a; setp.{relation}.{sign}64 p, d, {limit};",
    "cvt.u16.u32 h, a; setp.{relation}.{sign}16 p, h, 100;",
    "and.b32 r, a, 64; setp.eq.u32 p, r, 0;",
    "rem.u32 r, a, 97; setp.eq.u32 p, r, 96;",
    "shr.{sign}32 r, a, 1; setp.{relation}.{sign}32 p, r, {limit};",
    "mul.lo.u32 r, a, a; setp.{relation}.{sign}32 p, r, 10000;",
)


def _program(rng):
    step = rng.choice((1, 1, 2, 64, -1, -3, 1 << 16, 1 << 25))
    start = rng.choice((0, 1, 50, 300, (1 << 31) - 80 * abs(step), -40)) % (1 << 32)
    lap = rng.choice((rng.randrange(2 * LAPS), LAPS - 1, LAPS, LAPS + 1))
    words = {
        "da": step,
        "limit": (start + step * lap) % (1 << 32),
        "relation": rng.choice(("eq", "ne", "lt", "le", "gt", "ge")),
        "sign": rng.choice("su"),
    }
    return _FRAME.format(
        a=start,
        db=rng.choice((0, 1, 2)),
        start=rng.choice(_STARTS),
        step=rng.choice(_STEPS).format(**words),
        test=rng.choice(_TESTS).format(**words),
        ending=rng.choice(("lt.s32", "lt.u32", "ne.u32")),
        laps=LAPS,
        after=rng.choice(("p", "go")),
    )


def test_a_proof_that_skips_laps_holds_for_every_lap(monkeypatch):
    monkeypatch.setattr(skipping, "_LEAST_STEPS", 1)
    seen = Counter()
    for seed in range(PROGRAMS):
        module = parse(text := _program(random.Random(seed)))
        kernel = module.functions["random"]
        subject = Subject(module, kernel, Launch(), lower(module, kernel, None))
        short, whole = (
            emulate(subject, Setup(0, 1_000_000, **more)) for more in ({"period": 1, "skips": True}, {})
        )
        assert short.findings or not whole.findings, f"seed {seed}:\n{text}"
        seen[bool(short.world.counts["skipped_periods"]), bool(short.findings), whole.failed] += 1
    proved, caught = seen[True, False, False], seen[True, True, True]
    assert min(proved, caught) > PROGRAMS // 20, seen
