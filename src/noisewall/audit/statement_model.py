"""Statements as a constraint model, with a variable for each value of each record."""

import math
from itertools import pairwise
from typing import Any

from noisewall.audit.statement_file import Case, Condition, Span, Statement
from noisewall.compute.solver import cp_sat


class StatementModel:
    """Records are kept in order and determine every other variable, so no solution comes twice."""

    def __init__(self, case: Case) -> None:
        self.case, self.model, self._domain = case, cp_sat().CpModel(), cp_sat().Domain
        self._literals: dict[Any, Any] = {}
        self.values = [
            [self.model.new_int_var(a.first, a.last, "") for a in case.attributes]
            for _ in range(case.records)
        ]
        self._keep_in_order()
        for condition in case.impossible:
            self.model.add_bool_and([~member for member in self.members(condition)])
        self.counts = [self._state(statement) for statement in case.statements]

    def members(self, where: Condition) -> list[Any]:
        """For each record, whether it matches."""
        return [
            self._all([self._within(record[index], runs) for index, runs in where.items()])
            for record in self.values
        ]

    def _keep_in_order(self) -> None:
        """Sorting first by the attributes that have medians rules out the most."""
        attributes, statements = self.case.attributes, self.case.statements
        ranked = {index for statement in statements for index in statement.medians}
        strides, stride = {}, 1
        for index in sorted(range(len(attributes)), key=lambda i: (i in ranked, -i)):
            strides[index] = stride
            stride *= attributes[index].last - attributes[index].first + 1
        leading = [*strides][-1]
        for one, other in pairwise(self.values):
            self.model.add(sum(step * (other[i] - one[i]) for i, step in strides.items()) >= 0)
            self.model.add(one[leading] <= other[leading])

    def _state(self, statement: Statement) -> Any:
        members = self.members(statement.where)
        low, high = statement.count
        count = self.model.new_int_var(low, high, "")
        self.model.add(sum(members) == count)
        if statement.means or statement.medians:
            self.model.add(count >= 1)
        for index, span in statement.means.items():
            terms = [
                self._if_member(record[index], member, index) if statement.where else record[index]
                for record, member in zip(self.values, members, strict=True)
            ]
            self._bound_ratio(sum(terms), count, span)
        for index, span in statement.medians.items():
            lower, upper = (self._middle(index, members, count, sign) for sign in (1, -1))
            self.model.add(lower <= upper)
            self.model.add_linear_constraint(
                lower + upper, math.ceil(2 * span.low), math.floor(2 * span.high)
            )
            if low == high and low % 2:
                self.model.add(lower == upper)
        return count

    def _bound_ratio(self, total: Any, count: Any, span: Span) -> None:
        self.model.add(total * span.low.denominator >= count * span.low.numerator)
        self.model.add(
            total * span.high.denominator <= count * span.high.numerator - int(span.excludes_high)
        )

    def _middle(self, index: int, members: list[Any], count: Any, sign: int) -> Any:
        """The lower of the members' middle values, or for a negative sign the upper."""
        attribute = self.case.attributes[index]
        middle = self.model.new_int_var(attribute.first, attribute.last, "")

        def beyond(by: int) -> Any:
            literals = []
            for record, member in zip(self.values, members, strict=True):
                is_beyond, gap = self.model.new_bool_var(""), sign * (middle - record[index])
                self.model.add(gap >= by).only_enforce_if(is_beyond)
                self.model.add(gap < by).only_enforce_if(~is_beyond)
                literals.append(self._all([member, is_beyond]))
            return sum(literals)

        self.model.add(2 * beyond(1) < count)
        self.model.add(2 * beyond(0) >= count)
        return middle

    def _if_member(self, value: Any, member: Any, index: int) -> Any:
        attribute = self.case.attributes[index]
        term = self.model.new_int_var(min(attribute.first, 0), max(attribute.last, 0), "")
        self.model.add(term == value).only_enforce_if(member)
        self.model.add(term == 0).only_enforce_if(~member)
        return term

    def _within(self, value: Any, runs: list[tuple[int, int]]) -> Any:
        if (key := (value.index, *runs)) not in self._literals:
            literal = self._literals[key] = self.model.new_bool_var("")
            inside = self._domain.from_intervals([list(run) for run in runs])
            for domain, holds in ((inside, literal), (inside.complement(), ~literal)):
                self.model.add_linear_expression_in_domain(value, domain).only_enforce_if(holds)
        return self._literals[key]

    def _all(self, literals: list[Any]) -> Any:
        if len(literals) == 1:
            return literals[0]
        every = self.model.new_bool_var("")
        self.model.add_bool_and(literals).only_enforce_if(every)
        self.model.add_bool_or([every, *(~literal for literal in literals)])
        return every
