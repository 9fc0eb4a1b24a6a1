"""A GitHub Actions job that has nothing to do, with few and with many ended delegations on the ledger ref."""

from contextlib import ExitStack, closing

from bench.speed.timing import in_turn, installation, row, seconds, timed
from tests.support.ended import store_ended
from tests.support.jobs import Actions


def idle_job(folder, options):
    with ExitStack() as stack:
        sides = []
        for count in (10_000, 10):
            mesh = stack.enter_context(installation(folder / str(count)))
            actions = stack.enter_context(closing(Actions(mesh)))
            stack.enter_context(actions.hub)
            store_ended(actions, count)
            sides.append(actions)
        archiving, _ = (timed(actions.job) for actions in sides)
        many, few = in_turn(5, *(lambda actions=actions: timed(actions.job) for actions in sides))
        yield row("an idle Actions job, 10,000 ended delegations", many, "10 ended", few)
        yield "the one job that archives all 10,000", seconds(archiving), "", ""
