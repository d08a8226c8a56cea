"""Statements as a constraint model, with a variable for each value of each record."""

import math
from itertools import pairwise
from typing import Any

from noisewall.audit.statement_file import Case, Condition, Statement
from noisewall.compute.solver import cp_sat


class StatementModel:
    """A CP-SAT model whose records are in order, so that no solution comes twice."""

    def __init__(self, case: Case) -> None:
        self.case, self.model = case, cp_sat().CpModel()
        self._literals: dict[Any, Any] = {}
        self.records = [
            {name: self.model.new_int_var(d.first, d.last, "") for name, d in case.domains.items()}
            for _ in range(case.records)
        ]
        self._keep_in_order()
        for condition in case.impossible:
            self.model.add_bool_and([~member for member in self.members(condition)])
        self.counts = [self._state(statement) for statement in case.statements]

    def members(self, where: Condition) -> list[Any]:
        """Return a literal for each record that says whether it matches."""
        return [
            self._all([self._within(record[name], ranges) for name, ranges in where.items()])
            for record in self.records
        ]

    def _keep_in_order(self) -> None:
        """Order the records, first by the attributes that have medians, which prunes the most."""
        domains, strides, stride = self.case.domains, {}, 1
        with_medians = {name for statement in self.case.statements for name in statement.medians}
        order = sorted(domains, key=lambda name: name not in with_medians)
        for name in reversed(order):
            strides[name] = stride
            stride *= domains[name].last - domains[name].first + 1
        for one, other in pairwise(self.records):
            self.model.add(sum(step * (other[n] - one[n]) for n, step in strides.items()) >= 0)
            self.model.add(one[order[0]] <= other[order[0]])

    def _state(self, statement: Statement) -> Any:
        """Add a statement's constraints, and return the variable of its count."""
        members = self.members(statement.where)
        low, high = statement.count
        count = self.model.new_int_var(low, high, "")
        self.model.add(sum(members) == count)
        if statement.means or statement.medians:
            self.model.add(count >= 1)
        for name, span in statement.means.items():
            total = self._total(name, members if statement.where else None)
            limit = count * span.high.numerator - int(span.excludes_high)
            self.model.add(total * span.low.denominator >= count * span.low.numerator)
            self.model.add(total * span.high.denominator <= limit)
        for name, span in statement.medians.items():
            lower, upper = (self._middle(name, members, count, sign) for sign in (1, -1))
            self.model.add(lower <= upper)
            self.model.add_linear_constraint(
                lower + upper, math.ceil(2 * span.low), math.floor(2 * span.high)
            )
            if low == high and low % 2:
                self.model.add(lower == upper)
        return count

    def _middle(self, name: str, members: list[Any], count: Any, sign: int) -> Any:
        """Return the lower of the members' middle values, or for a negative sign the upper."""
        domain = self.case.domains[name]
        middle = self.model.new_int_var(domain.first, domain.last, "")

        def beyond(by: int) -> Any:
            literals = []
            for record, member in zip(self.records, members, strict=True):
                is_beyond, gap = self.model.new_bool_var(""), sign * (middle - record[name])
                self.model.add(gap >= by).only_enforce_if(is_beyond)
                self.model.add(gap < by).only_enforce_if(~is_beyond)
                literals.append(self._all([member, is_beyond]))
            return sum(literals)

        self.model.add(2 * beyond(1) < count)
        self.model.add(2 * beyond(0) >= count)
        return middle

    def _total(self, name: str, members: list[Any] | None) -> Any:
        """Return the sum of an attribute over the members, or over all records."""
        if members is None:
            return sum(record[name] for record in self.records)
        domain, terms = self.case.domains[name], []
        for record, member in zip(self.records, members, strict=True):
            terms.append(self.model.new_int_var(min(domain.first, 0), max(domain.last, 0), ""))
            self.model.add(terms[-1] == record[name]).only_enforce_if(member)
            self.model.add(terms[-1] == 0).only_enforce_if(~member)
        return sum(terms)

    def _within(self, value: Any, ranges: list[tuple[int, int]]) -> Any:
        """Return a literal that says whether a value lies in one of the ranges."""
        if (key := (value.index, *ranges)) not in self._literals:
            literal = self._literals[key] = self.model.new_bool_var("")
            inside = cp_sat().Domain.from_intervals([*map(list, ranges)])
            for domain, holds in ((inside, literal), (inside.complement(), ~literal)):
                self.model.add_linear_expression_in_domain(value, domain).only_enforce_if(holds)
        return self._literals[key]

    def _all(self, literals: list[Any]) -> Any:
        """Return a literal that says whether all of these hold."""
        if len(literals) == 1:
            return literals[0]
        every = self.model.new_bool_var("")
        self.model.add_bool_and(literals).only_enforce_if(every)
        self.model.add_bool_or([every, *(~literal for literal in literals)])
        return every
