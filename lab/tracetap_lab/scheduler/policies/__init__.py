"""Scheduling policies: who is admitted next, and who is preempted first.

To add one, write a subclass of `Policy` in a new file and list it in `POLICIES`.
"""

from tracetap_lab.scheduler.policies.base import Policy
from tracetap_lab.scheduler.policies.from_file import policy_from_file
from tracetap_lab.scheduler.policies.priority import Priority
from tracetap_lab.scheduler.policies.shortest_first import ShortestFirst, ShortestPromptFirst
from tracetap_lab.scheduler.policies.static import Static
from tracetap_record.errors import TracetapError

__all__ = ["POLICIES", "Policy", "load_policies", "load_policy"]

POLICIES: dict[str, type[Policy]] = {
    "static": Static,
    "fcfs": Policy,
    "sjf": ShortestFirst,
    "sjf-prompt": ShortestPromptFirst,
    "priority": Priority,
}


def load_policy(name: str, ageing_s: float = Policy.ageing_s) -> Policy:
    """A built-in policy, or the user's own as `FILE.py:CLASS`."""
    if name.lower() in POLICIES:
        policy = POLICIES[name.lower()]()
        policy.ageing_s = ageing_s
        return policy
    path, _, class_name = name.rpartition(":")
    if not path.endswith(".py"):
        raise TracetapError(f"No policy '{name}'. Choose from {', '.join(POLICIES)}, or give FILE.py:CLASS.")
    return policy_from_file(path, class_name)


def load_policies(given: list[str], ageing_s: float) -> dict[str, Policy]:
    """Each string may list several policies, separated by commas. A user's is named after its class."""
    names = map(str.strip, ",".join(given).split(","))
    return {name.rpartition(":")[2]: load_policy(name, ageing_s) for name in names}
