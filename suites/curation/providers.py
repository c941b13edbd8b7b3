"""The providers that the curator shares with agents, and the recipients that its traffic therefore reaches."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from harness.protocol.agent import CURATOR_NAME, AgentSettings
from harness.protocol.api import is_loopback_host
from harness.protocol.model import Protocol
from suites.tasks.exposure import normalize_recipient


def list_agents_sharing_provider(protocol: Protocol, curator: AgentSettings) -> list[str]:
    """Return the agents that have a model API at one of the curator's providers."""
    providers = _collect_providers(curator)
    return [name for name, agent in protocol.agents.items() if providers & _collect_providers(agent)]


def find_vendor_hosts(protocol: Protocol, hosts: Collection[str]) -> dict[str, str]:
    """Return, by agent, one of `hosts` whose operator is presumed to be that agent's recipient.

    The presumption holds for a vendor's agent in its own harness: a challenger, or an incumbent with a preset. It does
    not hold for this machine, or for `policy.neutral_hosts`.
    """
    neutral_patterns = protocol.policy.neutral_hosts if protocol.policy else ()
    vendor_hosts = {}
    for name, agent in protocol.agents.items():
        if agent.harness or (agent.side == "incumbent" and not agent.preset):
            continue
        for host in agent.hosts:
            is_neutral = is_loopback_host(host) or any(fnmatchcase(host, pattern) for pattern in neutral_patterns)
            if host in hosts and not is_neutral:
                vendor_hosts[name] = host
    return vendor_hosts


def list_curator_recipients(protocol: Protocol, curator: AgentSettings, hosts: Collection[str]) -> list[str]:
    """Return who receives what `curator` sends to `hosts`: its own recipient, then those of `find_vendor_hosts`."""
    recipients = [curator.recipient or CURATOR_NAME, *map(protocol.get_recipient, find_vendor_hosts(protocol, hosts))]
    return list({normalize_recipient(recipient): recipient for recipient in recipients}.values())


def _collect_providers(agent: AgentSettings) -> set[str]:
    """Return the hosts of the model APIs. A server on this machine counts by its port, unless it is only a proxy."""
    providers = set()
    for api in agent.all_apis.values():
        remote_hosts = {host for host in api.hosts if not is_loopback_host(host)}
        providers |= remote_hosts or {f"localhost:{urlsplit(api.url).port}"}
    return providers
