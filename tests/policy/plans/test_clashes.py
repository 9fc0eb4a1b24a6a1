"""The search for changes that fail together."""

from itertools import combinations
from types import SimpleNamespace

import pytest

from idkmesh.policy.plans.clashes import by_suspicion, find_clashes

KEYS = [f"c{number:02}" for number in range(20)]


async def search(clashes, suspects=KEYS, after=None):
    """The clashes that are found, and how many trials that took."""
    trials = []

    async def fails(keys):
        trials.append(keys)
        return any(set(clash) <= set(keys) for clash in clashes)

    parts = [SimpleNamespace(key=key, after=(after or {}).get(key, ())) for key in KEYS]
    return sorted(await find_clashes(parts, suspects, fails)), len(trials)


async def test_any_pair_among_twenty_is_found_in_few_trials():
    for pair in combinations(KEYS, 2):
        found, trials = await search([pair])
        assert found == [pair] and trials <= 14
        _, with_hint = await search([pair], [pair[1], *(key for key in KEYS if key != pair[1])])
        assert with_hint <= 9


@pytest.mark.parametrize(
    "clashes",
    [[("c07",)], [("c01", "c09", "c19")], [("c00", "c19"), ("c03", "c04"), ("c11",)]],
)
async def test_clashes_of_any_size_and_number_are_found(clashes):
    assert (await search(clashes))[0] == clashes


def test_the_change_that_wrote_the_failing_test_is_suspected_first():
    paths = {"other": ["a.py"], "named": ["src/price.py"], "writer": ["tests/test_cart.py"]}
    failing = ["tests/test_cart.py::test_total"]
    assert by_suspicion(paths, failing, "src/price.py:3: KeyError") == ["writer", "named", "other"]
