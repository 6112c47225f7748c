"""Drops the steps that a failure does not need.

Hypothesis simplifies the values in a history well, but deletes only runs of up to five choices,
which is less than most steps take.
"""

from tests.simulation.history import History


def pruned_story(script, invariant):
    """Return the story of the shortest part of the script that still breaks the invariant."""
    story, pruning = _story(script, invariant), True
    while story and pruning:
        pruning = False
        for step in reversed(script[1:]):  # The first adds a node.
            shorter = [each for each in script if each is not step]
            if told := _story(shorter, invariant):
                script, story, pruning = shorter, told, True
    return story


def _story(script, invariant):
    history = History()
    for at, step, arguments, options in script:
        if at > history.api.now:
            history.wait(at - history.api.now)
        try:
            history.do(step, *arguments, **options)
        except KeyError:  # It names a workload or node that is no longer made.
            return None
    if invariant not in history.violations:
        history.rest()
    return history.violations.get(invariant)
