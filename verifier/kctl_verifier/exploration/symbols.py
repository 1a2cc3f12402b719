"""Unknown numbers that have a name, sums of them, and what one path has decided about them."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

ROOT, LAPS, PERIODS, LOAD, COMPARE, SELECT = "root", "laps", "periods", "load", "compare", "select"
_UNEQUAL_KEPT = 4
ENDLESS = 1 << 100


@dataclass(eq=False, slots=True)
class Atom:
    """One unknown number, the same wherever it is met."""

    serial: int
    kind: tuple[Hashable, ...]
    inputs: tuple["Form", ...]
    low: int
    high: int
    evaluate: Callable[[list[int]], int | None] | None = None
    """Gives it from known inputs."""
    in_loop: bool = False
    """For a load, whether a loop makes it."""
    horizon: int | None = None
    """For periods that may be skipped: up to this many, every answer so far is the same as for none."""

    def pin(self, value: int) -> None:
        self.low, self.high, self.horizon = value, value, None


Terms = tuple[tuple[Atom, int], ...]


class Form(NamedTuple):
    """A sum of multiples of atoms, and a constant."""

    terms: Terms
    constant: int = 0

    @property
    def atom(self) -> Atom | None:
        """The atom, if the form is nothing more."""
        lone = len(self.terms) == 1 and self.terms[0][1] == 1 and not self.constant
        return self.terms[0][0] if lone else None

    def plus(self, other: "Form", factor: int = 1) -> "Form":
        terms = dict(self.terms)
        for atom, times in other.terms:
            terms[atom] = terms.get(atom, 0) + factor * times
        kept = sorted((each for each in terms.items() if each[1]), key=lambda each: each[0].serial)
        return Form(tuple(kept), self.constant + factor * other.constant)

    def times(self, factor: int) -> "Form":
        return ZERO.plus(self, factor)

    def shifted(self, by: int) -> "Form":
        return Form(self.terms, self.constant + by)

    def atoms(self) -> Iterable[Atom]:
        """With those that they are made of."""
        for atom, _ in self.terms:
            yield atom
            for form in atom.inputs:
                yield from form.atoms()


ZERO = Form(())


def number(constant: int) -> Form:
    return Form((), constant)


class Question(NamedTuple):
    """Whether a form is 0, or else whether it is at least 0; or whether the cluster is among some."""

    form: Form = ZERO
    equality: bool = False
    clusters: int = 0


class Symbols:
    """Makes atoms, one of each."""

    def __init__(self) -> None:
        self._atoms: dict[Hashable, Atom] = {}

    def atom(
        self,
        kind: tuple[Hashable, ...],
        inputs: tuple[Form, ...],
        bounds: tuple[int, int],
        evaluate: Callable[[list[int]], int | None] | None = None,
        in_loop: bool = False,
    ) -> Form:
        key = (kind, inputs, bounds) if kind[0] not in (ROOT, LAPS) else len(self._atoms)
        if key not in self._atoms:
            self._atoms[key] = Atom(len(self._atoms), kind, inputs, *bounds, evaluate, in_loop)
        return Form(((self._atoms[key], 1),))

    def periods(self) -> Atom:
        serial = len(self._atoms)
        self._atoms[serial] = Atom(serial, (PERIODS,), (), 0, ENDLESS, horizon=ENDLESS)
        return self._atoms[serial]


def at_first(form: Form) -> bool | None:
    """Whether a form that moves with skipped periods is at least 0. Lowers their horizon to where that holds.

    None for any other form. If it has such periods among other terms, none of them can be skipped.
    """
    for atom, times in form.terms:
        if atom.horizon is not None and len(form.terms) > 1:
            atom.horizon = 0
        elif atom.horizon is not None:
            holds = form.constant >= 0
            if holds == (times < 0):
                atom.horizon = min(
                    atom.horizon, (form.constant if holds else -form.constant - 1) // abs(times)
                )
            return holds
    return None


def _reduced(form: Form) -> tuple[Terms, int]:
    divisor = math.gcd(*(times for _, times in form.terms))
    return tuple((atom, times // divisor) for atom, times in form.terms), divisor


def _negated(terms: Terms) -> Terms:
    return tuple((atom, -times) for atom, times in terms)


@dataclass
class Facts:
    clusters: int
    """A bit for each cluster of the grid that this path may stand for."""
    least: dict[Terms, int] = field(default_factory=dict)
    unequal: list[Form] = field(default_factory=list)
    """Forms that are not 0."""

    def copy(self) -> "Facts":
        return Facts(self.clusters, dict(self.least), list(self.unequal))

    def _least(self, terms: Terms) -> int:
        if len(terms) == 1:
            atom, sign = terms[0]
            low = atom.low if sign > 0 else -atom.high
        else:
            low = sum(abs(times) * self._least(((atom, 1 if times > 0 else -1),)) for atom, times in terms)
        low = max(low, self.least.get(terms, low))
        while self.unequal and self._differs(Form(terms, -low)):
            low += 1
        return low

    def _differs(self, form: Form) -> bool:
        return form in self.unequal or Form(_negated(form.terms), -form.constant) in self.unequal

    def bounds(self, form: Form) -> tuple[int, int]:
        if not form.terms:
            return form.constant, form.constant
        terms, divisor = _reduced(form)
        return form.constant + divisor * self._least(terms), form.constant - divisor * self._least(
            _negated(terms)
        )

    def at_least_zero(self, form: Form) -> bool | Question:
        low, high = self.bounds(form)
        if low >= 0 or high < 0:
            return low >= 0
        if (answer := at_first(form)) is not None:
            return answer
        terms, divisor = _reduced(form)
        return Question(Form(terms, form.constant // divisor))

    def is_zero(self, form: Form) -> bool | Question:
        low, high = self.bounds(form)
        if low > 0 or high < 0 or low == high:
            return low == high == 0
        terms, divisor = _reduced(form)
        reduced = Form(terms, form.constant // divisor)
        if form.constant % divisor or self._differs(reduced):
            return False
        if (answer := at_first(form)) is not None:
            return answer and bool(at_first(form.times(-1)))
        if 0 in (low, high):
            return self.at_least_zero(form if high == 0 else form.times(-1))
        return Question(reduced, equality=True)

    def assume(self, question: Question, answer: bool) -> None:
        form = question.form
        if question.clusters:
            self.clusters &= question.clusters if answer else ~question.clusters
        elif not question.equality:
            self.add(form if answer else form.times(-1).shifted(-1))
        elif answer:
            self.add(form)
            self.add(form.times(-1))
        else:
            self.unequal = [*self.unequal[1 - _UNEQUAL_KEPT :], form]

    def add(self, form: Form) -> None:
        """That a form is at least 0."""
        if form.terms:
            terms, divisor = _reduced(form)
            least = -(form.constant // divisor)
            self.least[terms] = max(least, self.least.pop(terms, least))

    def forms(self) -> list[Form]:
        """Those that are at least 0."""
        return [Form(terms, -least) for terms, least in self.least.items()]
