"""The demo's repository: a table of shipping rates, built over a year in commits that each add a test."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import batched
from pathlib import Path

from harness.git.commands import run_git

INITIAL_TREE_DIRECTORY = Path(__file__).with_name("start")
NON_FRESH_TASK_COUNT = 40
COUNTRIES_PER_BATCH = 5
COUNTRY_NAMES = """
    Austria Belgium Brazil Canada Chile Croatia Cyprus Denmark Egypt Estonia Finland France Germany Ghana Greece
    Hungary Iceland India Ireland Italy Japan Kenya Latvia Lithuania Malta Mexico Morocco Norway Peru Poland
    Portugal Romania Singapore Slovakia Slovenia Spain Sweden Thailand Uruguay Vietnam
"""


@dataclass(frozen=True)
class SampleCommit:
    """A commit's message, and the new contents of each file that it writes."""

    message: str
    files: dict[str, str]


@dataclass(frozen=True)
class ShippingRates:
    """One country's rates, in cents."""

    country: str
    base_price: int
    price_per_kilo: int
    free_shipping_threshold: int

    @property
    def zone(self) -> str:
        return self.country.lower()

    @property
    def zone_script(self) -> str:
        return f"parcel={self.base_price}\nkilo={self.price_per_kilo}\n"


def build_sample_repository(directory: Path) -> None:
    """Create a repository in the new `directory`, with 40 fixes before the last eight weeks and 40 within them."""
    now = datetime.now(UTC)
    stream = _format_fast_import_commit(_build_initial_commit(), now - timedelta(days=365))
    for index, commit in enumerate(_iter_fix_commits()):
        stream += _format_fast_import_commit(commit, now - _compute_commit_age(index))

    directory.mkdir()
    git_directory = directory / ".git"
    run_git(git_directory, "init", "--quiet", "--initial-branch=main", cwd=directory)
    run_git(git_directory, "fast-import", "--quiet", stdin=stream.encode())
    run_git(git_directory, "checkout", "--quiet", "--force", cwd=directory)


def _compute_commit_age(index: int) -> timedelta:
    """Space the older fixes a week apart, and fit the others into the fresh window."""
    if index < NON_FRESH_TASK_COUNT:
        return timedelta(days=340 - 7 * index)
    return timedelta(days=50 - 1.2 * (index - NON_FRESH_TASK_COUNT))


def _build_initial_commit() -> SampleCommit:
    paths = [path for path in INITIAL_TREE_DIRECTORY.rglob("*") if path.is_file()]
    files = {str(path.relative_to(INITIAL_TREE_DIRECTORY)): path.read_text("utf-8") for path in paths}
    return SampleCommit("Quote a parcel from its country's rates", files)


def _iter_fix_commits() -> Iterator[SampleCommit]:
    """For each batch of countries, add their zones, and then their free shipping."""
    all_rates = [_generate_rates(index, country) for index, country in enumerate(COUNTRY_NAMES.split())]
    for batch in batched(all_rates, COUNTRIES_PER_BATCH, strict=True):
        yield from map(_build_zone_commit, batch)
        yield from map(_build_free_shipping_commit, batch)


def _generate_rates(index: int, country: str) -> ShippingRates:
    return ShippingRates(
        country=country,
        base_price=390 + index * 70 % 900,
        price_per_kilo=80 + index * 30 % 170,
        free_shipping_threshold=4000 + index % 7 * 500,
    )


def _build_zone_commit(rates: ShippingRates) -> SampleCommit:
    message = (
        f"Start shipping to {rates.country}\n\n"
        f"A parcel costs {rates.base_price} cents, plus {rates.price_per_kilo} for each kilo."
    )
    expected_price = rates.base_price + 3 * rates.price_per_kilo
    files = {
        f"zones/{rates.zone}.sh": rates.zone_script,
        f"tests/test_{rates.zone}.sh": f'[ "$(quote {rates.zone} 3 0)" = {expected_price} ]\n',
    }
    return SampleCommit(message, files)


def _build_free_shipping_commit(rates: ShippingRates) -> SampleCommit:
    threshold = rates.free_shipping_threshold
    message = (
        f"Drop the charge on large orders to {rates.country}\n\nAn order worth {threshold} cents or more ships free."
    )
    quotes = f"$(quote {rates.zone} 1 {threshold}) $(quote {rates.zone} 1 {threshold - 1})"
    files = {
        f"zones/{rates.zone}.sh": f"{rates.zone_script}free_from={threshold}\n",
        f"tests/test_{rates.zone}_free.sh": f'[ "{quotes}" = "0 {rates.base_price + rates.price_per_kilo}" ]\n',
    }
    return SampleCommit(message, files)


def _format_fast_import_commit(commit: SampleCommit, committed_at: datetime) -> str:
    lines = [
        "commit refs/heads/main",
        f"committer Sample <sample@example.com> {committed_at.timestamp():.0f} +0000",
        f"data {len(commit.message)}",
        commit.message,
    ]
    for path, contents in commit.files.items():
        lines += [f"M 100644 inline {path}", f"data {len(contents)}", contents]
    return "\n".join(lines) + "\n\n"
