"""The curator's repair of a repository's settings during `init`, under gate 0's policy and the rules of exposure."""

from gates.curation import list_agents_reached_by_curator, require_admitted_curator
from harness.errors import InfrastructureError, InvalidInputError
from harness.runner.driver import acquire_driver_lock
from suites.scaffold.proof import RepositoryProver
from suites.scaffold.repair import RepairResult, SettingsRepairer


def repair_repository_settings(prover: RepositoryProver, *, allow_exposure: bool) -> RepairResult:
    """Have the protocol's curator repair the settings for which `prover` found no proof.

    Nothing is sent if the policy declines the curator, or if it shares a recipient with an agent and `allow_exposure`
    is false. That, and any failure of the curator, is returned in `errors`.
    """
    trial = prover.trial
    result = RepairResult()
    try:
        curator = require_admitted_curator(trial)
        agents = list_agents_reached_by_curator(trial.protocol, curator)
        if agents and not allow_exposure:
            raise InvalidInputError(
                f"The curator did not run: it shares a recipient or a host with {', '.join(agents)}, and would see the "
                f"history of {prover.proof.name}. Its tasks would never be fresh for that agent, in any trial.",
                "Use a curator with another provider and `recipient`, or accept that with --anyway.",
                code="curator_exposes_tasks",
            )
        trial.state_directory.mkdir(mode=0o700, exist_ok=True)
        with acquire_driver_lock(trial, prover.progress):
            SettingsRepairer(prover).repair_settings(result)
    except (InvalidInputError, InfrastructureError) as error:
        result.errors.append(str(error))
    return result
