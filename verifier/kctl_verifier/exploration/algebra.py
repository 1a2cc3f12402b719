"""What instructions do to forms, and whether a predicate that is a form holds.

A form of 32 or 64 bits is read as a signed number that has not overflowed.
"""

from collections.abc import Sequence
from functools import partial

from kctl_verifier.exploration.symbols import (
    COMPARE,
    SELECT,
    Atom,
    Facts,
    Form,
    Question,
    Symbols,
    at_first,
    number,
)
from kctl_verifier.lanes import members
from kctl_verifier.program.graph import Op
from kctl_verifier.ptx.syntax import TYPE_BYTES
from kctl_verifier.values import spans
from kctl_verifier.values.compute import Function, function_of
from kctl_verifier.values.integer import Integer, integer_type
from kctl_verifier.values.pool import Pool
from kctl_verifier.values.value import ONES, Value

TABLE = "table"
"""An atom that follows from the block's id, with its value in each cluster of the grid."""
_LARGEST_FACTOR = 1 << 20
_MOST_PINNED = 256
_LOGIC = ("and", "or", "xor", "not")
Answer = bool | Question


def range_of(kind: Integer) -> tuple[int, int]:
    return -kind.sign, kind.mask - kind.sign


def register_type(name: str) -> Integer:
    """How a form reads a register of this type."""
    if name == "pred":
        return Integer(1)
    return Integer(8 * TYPE_BYTES.get(name, 4), True)


def result_type(op: Op, place: int = 0) -> Integer:
    if op.name in ("setp", "testp", "isspacep") or "pred" in op.modifiers:
        return Integer(1)
    if op.name in ("popc", "clz", "bfind", "clusterlaunchcontrol") or not op.types:
        return Integer(32, True)
    kind = register_type(op.types[0])
    bits = (
        kind.bits * 2
        if "wide" in op.modifiers
        else kind.bits // len(op.outs)
        if op.name == "mov"
        else kind.bits
    )
    return Integer(bits, True)


def _negation(answer: Answer) -> Answer:
    return not answer if isinstance(answer, bool) else answer


class Algebra:
    def __init__(self, pool: Pool, grid: Pool | None) -> None:
        """`grid` has a thread for each cluster, if the block's id is unknown and the grid is small."""
        self._pool, self._grid, self.symbols = pool, grid, Symbols()
        self.facts = Facts(grid.everyone if grid else 1)
        self._functions: dict[tuple[Op, Pool], Function] = {}

    def _function(self, op: Op, pool: Pool) -> Function:
        if (op, pool) not in self._functions:
            self._functions[op, pool] = function_of(op, pool)
        return self._functions[op, pool]

    def table(self, value: Value, kind: Integer) -> Form:
        assert self._grid
        numbers = kind.reader()(self._grid.words(value)).view("int64")
        return self.simplified(
            self.symbols.atom((TABLE, value, kind), (), (int(numbers.min()), int(numbers.max())))
        )

    def _in_grid(self, form: Form) -> Value | None:
        assert self._grid
        if not form.terms:
            return self._grid.number(form.constant & ONES)
        value = form.atom.kind[1] if form.atom and form.atom.kind[0] == TABLE else None
        return value if isinstance(value, Value) else None

    def fit(self, form: Form, kind: Integer) -> Form:
        """A form for the low bits of a register."""
        if kind.bits > 64:
            return form
        wrapped = Form(
            form.terms, kind.reader()(form.constant) if kind.bits >= 32 or not form.terms else form.constant
        )
        (low, high), (least, most) = self.facts.bounds(wrapped), range_of(kind)
        narrow = kind.signed and kind.bits >= 32 and all(atom.low >= least for atom, _ in form.terms)
        if narrow and any(atom.horizon for atom, _ in form.terms):  # no skipped period may overflow
            at_first(wrapped.shifted(-least))
            at_first(wrapped.times(-1).shifted(most))
        if narrow or (least <= low and high <= most):
            return wrapped
        return self.symbols.atom(
            ("low bits", kind), (form,), (least, most), lambda each: kind.reader()(each[0])
        )

    def compute(self, op: Op, inputs: Sequence[Form], place: int, result: Value) -> Form:
        """One of an instruction's results. `result` is what is known of it apart from forms."""
        kind = result_type(op, place)
        if not any(each.terms or each.constant for each in inputs) and (
            op.name == "clusterlaunchcontrol" or "b128" in op.modifiers
        ):
            return number(0)  # A response of all zeros stands for a request that failed.
        if self._grid and all(values := [self._in_grid(each) for each in inputs]):
            found = self._function(op, self._grid)([each for each in values if each])[place]
            if not found.unknown and kind.bits <= 64:
                return self.table(found, kind)
        exact = self._exact(op, inputs, kind) if not place else None
        if exact is not None:
            return self.simplified(exact)
        bounds = range_of(kind)
        if (
            result.span
            and isinstance(low := result.span.lows, int)
            and low >= bounds[0]
            and low + result.span.extent <= bounds[1]
        ):
            bounds = low, low + result.span.extent
        evaluate = partial(self._evaluate, op, place)
        return self.simplified(self.symbols.atom((op.opcode, place), tuple(inputs), bounds, evaluate))

    def _evaluate(self, op: Op, place: int, inputs: list[int]) -> int | None:
        found = self._function(op, self._pool)([self._pool.number(each & ONES) for each in inputs])[place]
        return (
            None
            if found.unknown or not isinstance(found.bits, int)
            else result_type(op, place).reader()(found.bits)
        )

    def _exact(self, op: Op, inputs: Sequence[Form], result: Integer) -> Form | None:
        if test := spans.comparison(op):
            sides = tuple(self.fit(each, Integer(test[1].bits, True)) for each in inputs)
            return self.symbols.atom((COMPARE, test[0], test[1].signed), sides, (0, 1))
        if op.name in _LOGIC and "pred" in op.modifiers:
            return self.symbols.atom((op.name,), tuple(inputs), (0, 1))
        if op.name == "selp":
            answer = self.holds(inputs[2])
            if isinstance(answer, bool):
                return inputs[not answer]
            ends = [bound for each in inputs[:2] for bound in self.facts.bounds(each)]
            small = all(not each.terms and 0 <= each.constant < 1 << 15 for each in inputs[:2])
            return self.symbols.atom(
                (SELECT,), tuple(inputs), (min(ends), max(ends)) if small else range_of(result)
            )
        kind = integer_type(op.modifiers[-1]) if op.modifiers else None
        if kind is None or not {"sat", "hi", "cc"}.isdisjoint(op.modifiers) or len(op.outs) > 1:
            return None
        if op.name == "cvt":
            to = integer_type(op.modifiers[-2])
            return self._converted(self._converted(inputs[0], kind), to) if to else None
        if kind.bits < 32:
            return None
        widens = "wide" in op.modifiers
        forms = [
            self._converted(each, kind) if widens else self.fit(each, Integer(kind.bits, True))
            for each in inputs[:2]
        ]
        found = self._arithmetic(op.name, forms, kind)
        if found is not None and op.name == "mad":
            found = found.plus(self.fit(inputs[2], result))
        return (
            found if found is None or all(abs(times) <= _LARGEST_FACTOR for _, times in found.terms) else None
        )

    def _converted(self, form: Form, kind: Integer) -> Form:
        """The number that a register stands for, as a type."""
        signed = self.fit(form, Integer(kind.bits, True)) if kind.bits >= 32 else None
        if signed is not None and (kind.signed or kind.bits == 64 or self.facts.bounds(signed)[0] >= 0):
            return signed
        return self.fit(form, kind)

    def _arithmetic(self, name: str, forms: list[Form], kind: Integer) -> Form | None:
        if name == "neg":
            return forms[0].times(-1)
        if name == "not":
            return forms[0].times(-1).shifted(-1)
        if len(forms) < 2:
            return None
        a, b = forms
        if name in ("add", "sub"):
            return a.plus(b, 1 if name == "add" else -1)
        if name in ("mul", "mad", "and") and not a.terms:
            a, b = b, a
        if b.terms:
            return None
        if name in ("mul", "mad") or (name == "shl" and 0 <= b.constant < kind.bits):
            return a.times(b.constant if name != "shl" else 1 << b.constant)
        return self._periodic(name, a, b.constant, kind)

    def _periodic(self, name: str, form: Form, operand: int, kind: Integer) -> Form | None:
        """A counter that moves by whole periods keeps its remainder."""
        if operand <= 0 or (name == "shr" and operand >= kind.bits):
            return None
        periods = {
            "and": 1 << operand.bit_length(),
            "shr": 1 << min(operand, 64),
            "div": operand,
            "rem": operand,
        }
        period = periods.get(name)
        if period is None or any(times % period for _, times in form.terms):
            return None
        if name == "and":
            return number(form.constant & operand)
        if self.facts.bounds(form)[0] < 0:
            return None
        if name == "rem":
            return number(form.constant % period)
        return Form(tuple((atom, times // period) for atom, times in form.terms), form.constant // period)

    def simplified(self, form: Form) -> Form:
        """With what has been decided put in."""
        if not form.terms:
            return form
        low, high = self.facts.bounds(form)
        if low == high:
            return number(low)
        total = number(form.constant)
        for atom, times in form.terms:
            total = total.plus(self._value_of(atom), times)
        return total

    def _value_of(self, atom: Atom) -> Form:
        own, kind = Form(((atom, 1),)), atom.kind[0]
        if kind == COMPARE or kind in _LOGIC:
            answer = self.holds(own)
            return number(answer) if isinstance(answer, bool) else own
        if kind == SELECT:
            answer = self.holds(atom.inputs[2])
            return self.simplified(atom.inputs[not answer]) if isinstance(answer, bool) else own
        if (
            kind == TABLE
            and self._grid
            and (value := self._in_grid(own))
            and isinstance(read := atom.kind[2], Integer)
        ):
            numbers = self._grid.words(value)[members(self.facts.clusters)]
            return number(read.reader()(int(numbers[0]))) if (numbers == numbers[0]).all() else own
        low, high = self.facts.bounds(own)
        if low == high:
            return number(low)
        inputs = [self.simplified(each) for each in atom.inputs] if atom.evaluate else []
        if atom.evaluate and not any(each.terms for each in inputs):
            found = atom.evaluate([each.constant for each in inputs])
            return own if found is None else number(found)
        return own

    def narrowing(self, predicate: Form) -> Question | None:
        """One that leads to the value of a small number in a predicate, such as `min(n, 64)`."""
        numbers = [
            Form(((atom, 1),)) for atom in predicate.atoms() if atom.high > 1 and atom.kind[0] != TABLE
        ]
        ranges = [(self.facts.bounds(each), each) for each in numbers if self.simplified(each).terms]
        (low, _), form = max(
            (each for each in ranges if 0 <= each[0][1] <= _MOST_PINNED),
            key=lambda each: each[0][1],
            default=((0, 0), None),
        )
        return None if form is None else Question(form.shifted(-max(low + 1, 0)))

    def open_question(self, form: Form) -> Question | None:
        """One whose answer would choose between the sides of a `selp` in it."""
        for atom, _ in form.terms:
            if atom.kind[0] == SELECT and isinstance(answer := self.holds(atom.inputs[2]), Question):
                return answer
        return None

    def holds(self, predicate: Form) -> Answer:
        """Whether it does, or else a question that has to be answered first."""
        atom = predicate.atom
        if not predicate.terms:
            return bool(predicate.constant & 1)
        if atom and atom.kind[0] == COMPARE:
            return self._compare(atom)
        if atom and atom.kind[0] in _LOGIC:
            return self._combine(str(atom.kind[0]), [self.holds(each) for each in atom.inputs])
        if self._grid and (table := self._in_grid(predicate)):
            clusters = self._grid.true_in(table) & self.facts.clusters
            return bool(clusters) if clusters in (0, self.facts.clusters) else Question(clusters=clusters)
        simpler = self.simplified(predicate)
        if simpler != predicate:
            return self.holds(simpler)
        return self.open_question(predicate) or _negation(self.facts.is_zero(predicate))

    @staticmethod
    def _combine(name: str, answers: list[Answer]) -> Answer:
        if name in ("and", "or") and any(each is (name == "or") for each in answers):
            return name == "or"
        question = next((each for each in answers if isinstance(each, Question)), None)
        if question is not None:
            return question
        return {"not": not answers[0], "xor": answers[0] != answers[-1]}.get(name, name == "and")

    def _compare(self, atom: Atom) -> Answer:
        _, relation, signed = atom.kind
        a, b = map(self.simplified, atom.inputs)
        if question := self.open_question(a) or self.open_question(b):
            return question
        if relation in ("eq", "ne"):
            equal = self.facts.is_zero(a.plus(b, -1))
            return equal if relation == "eq" else _negation(equal)
        if relation in ("gt", "le"):
            a, b = b, a
        at_least: Answer = self.facts.at_least_zero(a.plus(b, -1))
        if not signed:  # A negative number then counts as a large one.
            signs = [self.facts.at_least_zero(each) for each in (a, b)]
            if question := next((each for each in signs if isinstance(each, Question)), None):
                return question
            at_least = at_least if signs[0] == signs[1] else signs[1]
        return at_least if relation in ("ge", "le") else _negation(at_least)
