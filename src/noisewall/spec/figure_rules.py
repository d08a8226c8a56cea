"""The rules that tie amounts, weights, rates and periods to the rest of a spec."""

from datetime import date, datetime, time

from noisewall.errors import InputError, check_among
from noisewall.spec.amounts import WEIGHT
from noisewall.spec.domains import ColumnSection
from noisewall.spec.figures import PeriodSection, TableSection
from noisewall.spec.model import Spec
from noisewall.spec.spelling import column_key
from noisewall.spec.steps import EPOCH

# Columns that tables of amounts and weighted tables have.
RECORDS, WITH_VALUE, OMITTED = "records", "with_value", "intervals_omit"


def check_figures(spec: Spec) -> None:
    """Refuse figures that the spec does not declare, or that would clash."""
    used = {"[amounts]": spec.amounts, "[weights]": spec.weights, "[data] period": spec.data.period}
    for place in (place for place, section in used.items() if section and spec.households):
        raise InputError(f"{place}: it does not go with [households].\nRelease them apart.")
    if spec.weights and spec.invariants:
        raise InputError(
            "[[invariants]]: weighted counts cannot be kept exact.\nRemove them, or [weights]."
        )
    if spec.weights and column_key(spec.weights.column) == column_key(spec.data.count or ""):
        raise InputError("[data] count: the column is the survey weight.\nRemove count.")
    for name in spec.amounts.keys() - {own.of for own in spec.table_sections.values()}:
        raise InputError(
            f"[amounts] {name}: no table is of it, so nothing would measure it.\nAdd one with of = "
            f'"{name}", or remove the amount.'
        )
    for name, section in spec.table_sections.items():
        _check_table(spec, f"[tables] {name}", section)
    if period := spec.data.period:
        own = spec.attributes.get(period.column)
        if own and column_key(own.column or period.column) != column_key(period.column):
            raise InputError(
                f'[data] period: "{period.column}" is an attribute that the records call '
                f'"{own.column}".\nGive the name that it has in the records.'
            )


def _check_table(spec: Spec, place: str, section: TableSection) -> None:
    if section.of:
        check_among(section.of, spec.amounts, f'{place}: "{section.of}" is not in [amounts]')
    for name in section.share_within or ():
        check_among(name, section.by, f'{place} share_within: the table is not by "{name}"')
    if (per := section.per) and per.standardise:
        problem = f'{place} standardise: "{per.standardise}" is not in [attributes]'
        check_among(per.standardise, spec.dimensions, problem)
        if per.standardise in section.by:
            raise InputError(
                f'{place}: its rates are by "{per.standardise}" already.\nRemove that from by.'
            )
    for name in (per and per.by) or ():
        problem = f'{place} per: the table is not by "{name}"'
        check_among(name, strata_of(section), problem)
    for name in {*added_columns(spec, section)} & {
        *spec.dimensions,
        *spec.level_columns,
        *spec.areas,
    }:
        raise InputError(f'{place}: it has a column "{name}" of its own.\nRename yours.')


def added_columns(spec: Spec, section: TableSection) -> list[str]:
    """Return the columns that a table has beside its units, its attributes and its count."""
    added = [f"{name}{end}" for name in section.columns for end in ("", "_low", "_high")]
    return (
        added + [WITH_VALUE, OMITTED] * bool(section.of) + [RECORDS, OMITTED] * bool(spec.weights)
    )


def microdata_columns(spec: Spec) -> list[tuple[str, str]]:
    """Return the place and the name of each column that amounts add to the microdata."""
    return [("[weights]", WEIGHT)] * bool(spec.weights) + [("[amounts]", n) for n in spec.amounts]


def strata_of(section: TableSection) -> list[str]:
    """Return what a table counts by, with what its rates are standardised by."""
    stratum = section.per.standardise if section.per else None
    return [*section.by, stratum] if stratum else section.by


def with_strata(spec: Spec) -> Spec:
    """Return a spec that also publishes the counts that its standardised rates are made of."""
    tables = dict(spec.table_sections)
    for name, section in spec.table_sections.items():
        if (by := strata_of(section)) != section.by and not any(
            {*own.by} == {*by} and own.down_to in (None, section.down_to) for own in tables.values()
        ):
            if (added := f"{name}_strata") in tables:
                raise InputError(f'[tables] {added}: "{name}" needs this name.\nRename the table.')
            tables[added] = TableSection(by=[*dict.fromkeys(by)], down_to=section.down_to)
    return spec.model_copy(update={"table_sections": tables})


def within_period(spec: Spec) -> Spec:
    """Return a spec whose attribute for the period's column has only the period's days."""
    period, attributes = spec.data.period, dict(spec.attributes)
    for name, domain in spec.attributes.items():
        is_same = period and column_key(domain.column or name) == column_key(period.column)
        if period and is_same and isinstance(domain.first, date):
            attributes[name] = _narrowed(name, domain, period)
            period = period.model_copy(update={"format": period.format or domain.format})
    if period is None:
        return spec
    data = spec.data.model_copy(update={"period": period})
    return spec.model_copy(update={"attributes": attributes, "data": data})


def _narrowed(name: str, domain: ColumnSection, period: PeriodSection) -> ColumnSection:
    if (steps := domain.steps) is None:
        return domain
    ends = datetime.combine(period.first, time.min), datetime.combine(period.last, time(23, 59, 59))
    first, last = (
        (int((end - EPOCH).total_seconds()) - steps.offset) // steps.step for end in ends
    )
    first, last = max(first, steps.ticks[0]), min(last, steps.ticks[-1])
    if first > last:
        raise InputError(
            f"[data] period: it lies outside the range of [attributes] {name}.\nWiden that range."
        )
    step = domain.step or (f"{steps.step} seconds" if steps.kind == "datetime" else None)
    ranged = {"first": steps.value(first), "last": steps.value(last), "step": step}
    return domain.model_copy(update=ranged)
