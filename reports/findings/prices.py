"""Each side's declared price and terms, for the report's first page."""

from collections.abc import Collection, Iterator, Sequence

from harness.protocol.commercial import Costs, Offer
from reports.declared import Declared, DeclaredAgent
from reports.model import Price


def build_price_summaries(declared: Declared, rejected_challengers: Collection[str]) -> Iterator[Price]:
    """Yield the price of the incumbent, and of each product that was not rejected (or of all, if all were)."""
    costs = declared.costs
    incumbents = declared.list_agents_on_side("incumbent")
    for name in incumbents:
        annual_price = _get_annual_price(costs, name, costs.incumbent_per_year, incumbents)
        yield _build_price(declared, name, annual_price, switching_weeks=0, baseline_price=None)

    baseline_price = None
    if len(incumbents) == 1:
        baseline_price = _get_annual_price(costs, incumbents[0], costs.incumbent_per_year, incumbents)
    products = _list_products(declared, rejected_challengers)
    for name in products:
        annual_price = _get_annual_price(costs, name, costs.challenger_per_year, products)
        yield _build_price(declared, name, annual_price, costs.switching_engineer_weeks, baseline_price)


def _list_products(declared: Declared, rejected_challengers: Collection[str]) -> list[str]:
    """Return the challengers that are on offer. A filter that would leave none is not applied."""
    challengers = declared.list_agents_on_side("challenger")
    products = [name for name in challengers if not declared.agents[name].harness or name in declared.costs.offers]
    products = products or challengers
    return [name for name in products if name not in rejected_challengers] or products


def _get_annual_price(
    costs: Costs, agent_name: str, side_price: float | None, side_agents: Sequence[str]
) -> float | None:
    """Return the price in the agent's offer. `side_price` is the fallback only if the side has no other agent."""
    offer = costs.offers.get(agent_name, Offer())
    if offer.per_year is not None:
        return offer.per_year
    if offer.seats_per_year is not None and offer.usage_per_year is not None:
        return offer.seats_per_year + offer.usage_per_year
    return side_price if len(side_agents) == 1 else None


def _build_price(
    declared: Declared,
    agent_name: str,
    annual_price: float | None,
    switching_weeks: float | None,
    baseline_price: float | None,
) -> Price:
    """`baseline_price` is the annual price that a switch to this agent would replace."""
    agent = declared.agents[agent_name]
    offer = declared.costs.offers.get(agent_name, Offer())
    switching_cost = _compute_switching_cost(switching_weeks, declared.costs.engineer_week)

    first_year_extra = None
    if annual_price is not None and switching_cost is not None and baseline_price is not None:
        first_year_extra = annual_price + switching_cost - baseline_price

    return Price(
        agent=agent_name,
        side=agent.side,
        seats=offer.seats,
        seats_per_year=offer.seats_per_year,
        usage_per_year=offer.usage_per_year,
        per_year=annual_price,
        switching_weeks=switching_weeks,
        switching_cost=switching_cost,
        first_year_extra=first_year_extra,
        support=offer.support,
        data_policy=offer.data_policy or _describe_data_policy(agent),
    )


def _compute_switching_cost(week_count: float | None, cost_per_week: float | None) -> float | None:
    if week_count == 0:
        return 0
    if week_count and cost_per_week:
        return week_count * cost_per_week
    return None


def _describe_data_policy(agent: DeclaredAgent) -> str:
    """Derive a data policy from gate 0's results, for an offer that states none."""
    checks_by_name = {check.name: check for check in agent.screening.checks}
    sentences = [checks_by_name["source_destinations"].evidence]
    if agent.trains_on_code is not None:
        sentences.append("May train on our code." if agent.trains_on_code else "Will not train on our code.")
    if agent.uploads_repository:
        sentences.append("Uploads the repository.")
    return f"As set up for the trial: {' '.join(sentences)}"
