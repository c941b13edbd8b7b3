"""The table of declared prices and terms on the report's first page."""

from collections.abc import Callable

from reports.formatting import format_count, format_money
from reports.model import Price, Report
from reports.rendering.blocks import MISSING_VALUE_CELL, UNKNOWN_VALUE_CELL, StyledCell, TableBlock, TableCell, TableRow


def build_price_table(report: Report) -> TableBlock:
    """Return a table with one column for each of `report.prices`."""
    currency = report.declared.costs.currency

    def build_row(caption: str, format_cell: Callable[[Price, str], TableCell | None]) -> TableRow:
        cells = [format_cell(price, currency) for price in report.prices]
        return [caption, *(MISSING_VALUE_CELL if cell is None else cell for cell in cells)]

    rows = [
        build_row("Seats, a year", _format_seats),
        build_row("Usage, a year", _format_usage),
        build_row("Price, a year", _format_annual_price),
        build_row("Switching cost", _format_switching_cost),
    ]
    if any(price.first_year_extra is not None for price in report.prices):
        rows.append(build_row("First year, if we switch", _format_first_year_extra))
    rows.append(build_row("Support", lambda price, _: price.support))
    rows.append(build_row("Data policy", lambda price, _: price.data_policy))

    header = ["Declared terms", *(f"{price.agent} ({price.side})" for price in report.prices)]
    return TableBlock(header, rows, column_widths=(22,))


def _format_seats(price: Price, currency: str) -> str | None:
    seats = format_count(price.seats, "seat") if price.seats else None
    if price.seats_per_year is None:
        return seats
    amount = format_money(price.seats_per_year, currency)
    return f"{amount} ({seats})" if seats else amount


def _format_usage(price: Price, currency: str) -> str | None:
    return None if price.usage_per_year is None else format_money(price.usage_per_year, currency)


def _format_annual_price(price: Price, currency: str) -> StyledCell | None:
    return None if price.per_year is None else StyledCell(format_money(price.per_year, currency), "strong")


def _format_switching_cost(price: Price, currency: str) -> str | None:
    if price.switching_weeks is None:
        return None
    if price.switching_weeks == 0:
        return "None"
    weeks = format_count(price.switching_weeks, "engineer-week")
    return f"{format_money(price.switching_cost, currency)} ({weeks})" if price.switching_cost else weeks


def _format_first_year_extra(price: Price, currency: str) -> TableCell:
    if price.first_year_extra is None:
        return "" if price.side == "incumbent" else UNKNOWN_VALUE_CELL
    direction = "less" if price.first_year_extra < 0 else "more"
    return StyledCell(f"{format_money(abs(price.first_year_extra), currency)} {direction}", "strong")
