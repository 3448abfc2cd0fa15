"""Maintains the previous solutions of an environment, which `gpufleet rollback` restores."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from .records import LockError, Solution

_MAX_HISTORY_LENGTH = 10

# For each host: maps the currently locked generation directory to its siblings that were built and tested.
BuiltGenerations = Sequence[Mapping[str, Collection[str]]]


def extend_history(
    history: Sequence[Solution], replaced: Iterable[Solution], used: Iterable[Solution]
) -> list[Solution]:
    """Return `history` with `replaced` prepended: newest first, with each generation once.

    The generations of `used` are omitted.
    """
    seen_generations = {solution.generation for solution in used}
    solutions = []
    for solution in (*replaced, *history):
        if solution.generation not in seen_generations:
            seen_generations.add(solution.generation)
            solutions.append(solution.model_copy(update={"superseded_request": None}))
    return solutions[:_MAX_HISTORY_LENGTH]


def select_rollback_solution(
    current: Solution, history: Sequence[Solution], built_generations: BuiltGenerations
) -> Solution:
    """Return the newest solution in `history` that is complete on a host in `built_generations`.

    A failed update is therefore never selected. Return `current` if no host reported on its directory.
    """
    reports = [
        directories
        for host_report in built_generations
        for locked_directory, directories in host_report.items()
        if _matches_generation_directory(current, locked_directory)
    ]
    if not reports:
        return current
    built_directories = [directory for directories in reports for directory in directories]
    request = current.effective_request
    for solution in extend_history(history, (), [current]):
        if any(_matches_generation_directory(solution, directory) for directory in built_directories):
            return solution.model_copy(update={"superseded_request": None if solution.request == request else request})
    fix = "Restore its earlier lock and declaration from version control, and apply them."
    raise LockError("No earlier generation is both in the locks and on its hosts.", fix)


def _matches_generation_directory(solution: Solution, directory: str) -> bool:
    request = solution.request
    return f"/{request.target.arch}/generations/envs/{request.requirement.name}-{solution.generation}" in directory
