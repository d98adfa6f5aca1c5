"""Replays the routes in a `--trace` file through eviction policies, and prints each one's hit rate while decoding."""

import argparse
import heapq
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

Expert = tuple[int, int]


@dataclass(frozen=True)
class Request:
    """One layer's experts for one token."""

    token: int
    experts: list[Expert]
    near_misses: list[Expert]
    is_decoding: bool


# For each request, what its experts, and any others, are worth from then on. The least worth is evicted.
Policy = Callable[[list[Request]], Iterator[dict[Expert, float]]]


def read_requests(trace: Path) -> list[Request]:
    """A prompt is replayed token by token."""
    requests, tokens_seen = [], dict[int, int]()
    for event in json.loads(trace.read_text()):
        if event.get("name") != "routes":
            continue
        layer, ranks, ids = event["args"]["layer"], event["args"]["per_token"], event["args"]["experts"].split()
        for first in range(0, len(ids), ranks):
            token = tokens_seen[layer] = tokens_seen.get(layer, 0) + 1
            experts = [(layer, int(expert)) for expert in ids[first : first + ranks]]
            near_misses = [(layer, int(expert)) for expert in event["args"]["near"].split()]
            requests.append(Request(token, experts, near_misses, len(ids) == ranks))
    return sorted(requests, key=lambda request: request.token)


def least_recently_used(requests: list[Request]) -> Iterator[dict[Expert, float]]:
    return (dict.fromkeys(request.experts, time) for time, request in enumerate(requests))


def heat(half_life: float, by_rank: bool) -> Policy:
    def worths(requests: list[Request]) -> Iterator[dict[Expert, float]]:
        heats: dict[Expert, float] = {}
        for request in requests:
            now = request.token / half_life
            counted = request.experts + request.near_misses * by_rank
            for rank, expert in enumerate(counted):
                credit = 1 / (1 + ((rank + 0.5) / len(request.experts)) ** 3) if by_rank else 1
                heats[expert] = now + math.log2(credit + 2 ** (heats.get(expert, -math.inf) - now))
            yield {expert: heats[expert] for expert in counted}

    return worths


def optimal(requests: list[Request]) -> Iterator[dict[Expert, float]]:
    """Belady's: what is needed last goes first."""
    next_use: dict[Expert, float] = {}
    worths = []
    for time in reversed(range(len(requests))):
        worths.append({expert: -next_use.get(expert, math.inf) for expert in requests[time].experts})
        next_use.update(dict.fromkeys(requests[time].experts, time))
    return reversed(worths)


def hit_rate(requests: list[Request], policy: Policy, slots: int) -> float:
    cached: dict[Expert, float] = {}
    queue: list[tuple[float, Expert]] = []
    hits = asked = 0

    def keep(expert: Expert, worth: float) -> None:
        cached[expert] = worth
        heapq.heappush(queue, (worth, expert))

    for request, worths in zip(requests, policy(requests), strict=True):
        found = sum(cached.pop(expert, None) is not None for expert in request.experts)
        if request.is_decoding:
            hits, asked = hits + found, asked + len(request.experts)
        for expert in worths.keys() & cached.keys():
            keep(expert, worths[expert])
        while len(cached) + len(request.experts) > slots:
            worth, expert = heapq.heappop(queue)
            if cached.get(expert) == worth:
                del cached[expert]
        for expert in request.experts:
            keep(expert, worths[expert])
    return hits / asked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="of a run that streamed its experts")
    parser.add_argument("slots", type=int, nargs="+", help="cache sizes, in experts")
    arguments = parser.parse_args()
    requests = read_requests(arguments.trace)
    if not any(request.is_decoding for request in requests):
        parser.error("the trace has no routes of decode steps")
    policies: dict[str, Policy] = {"LRU": least_recently_used}
    policies |= {f"uses, half-life {tokens}": heat(tokens, False) for tokens in (4, 8, 32)}
    policies |= {f"ranks, half-life {tokens}": heat(tokens, True) for tokens in (4, 8, 32)}
    policies["optimal"] = optimal
    print("| policy |", " | ".join(map(str, arguments.slots)), "|")
    print("| --- " * (1 + len(arguments.slots)) + "|")
    for name, policy in policies.items():
        print(f"| {name} |", " | ".join(f"{hit_rate(requests, policy, slots):.1%}" for slots in arguments.slots), "|")


if __name__ == "__main__":
    main()
