"""The command line of the live task. Every command takes several seeds, so that one model can work them together."""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from eviction_planner.evals.live.mistakes import mistakes_at
from eviction_planner.evals.live.trial import Policy, Trial
from eviction_planner.schemas.errors import PlannerError

_WORDS_OF = {"show": ["SEED"], "act": ["SEED", "SENTENCE", "TOOL", "JSON"], "summary": ["SEED", "TEXT"]}
_HELP = {"show": "print the request", "act": "take a step", "summary": "answer FULL"}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if the command was refused for any seed. The other seeds still take their step."""
    parser = _parser()
    given = parser.parse_args(argv)
    if given.command == "score":
        print(_score(given.folder))
        return 0
    if given.command == "new":
        if taken := [seed for seed in given.seeds if Trial.is_in(given.folder / str(seed))]:
            parser.error(f"{given.folder} already has a trial of seed {taken[0]}")
        for seed in given.seeds:
            Trial(policy=given.policy, seed=seed).save(given.folder / str(seed))
        print("Ready. Go on with `show`.")
        return 0
    size = len(_WORDS_OF[given.command])
    if len(given.words) % size:
        parser.error(f"{given.command} takes {' '.join(_WORDS_OF[given.command])} for each seed")
    status = 0
    for start in range(0, len(given.words), size):
        seed, *words = given.words[start : start + size]
        print(f"===== seed {seed}")
        try:
            print(_step(given.folder / seed, given.command, words))
        except PlannerError as error:
            print(f"Not done. {error}")
            status = 1
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m eviction_planner.evals.live", description="A synthetic freight task.")
    parser.add_argument("folder", type=Path, help="holds the trials of one policy")
    commands = parser.add_subparsers(dest="command", required=True)
    new = commands.add_parser("new", help="start a trial for each seed")
    new.add_argument("policy", choices=get_args(Policy))
    new.add_argument("seeds", nargs="+", type=int)
    for name, words in _WORDS_OF.items():
        commands.add_parser(name, help=_HELP[name]).add_argument("words", nargs="+", metavar=" ".join(words))
    commands.add_parser("score", help="check the trials that have ended")
    return parser


def _step(folder: Path, command: str, words: Sequence[str]) -> str:
    trial = Trial.load(folder)
    if command == "show":
        printed = trial.show()
    else:
        printed = trial.act(folder, *words) if command == "act" else trial.summarise(*words)
    trial.save(folder)
    return printed


def _score(folder: Path) -> str:
    """Says nothing of a running trial's mistakes, which would help the model that works it."""
    trials = sorted((Trial.load(each) for each in folder.glob("*") if Trial.is_in(each)), key=lambda each: each.seed)
    lines, clean_count = [], 0
    for trial in trials:
        outcome = "still running"
        if trial.waiting_for == "nothing":
            mistakes = Counter(mistakes_at(trial.dock()))
            clean_count += not mistakes
            outcome = "; ".join(f"{kind} ({count})" for kind, count in mistakes.items()) or "no mistake"
        lines.append(f"seed {trial.seed}, {trial.policy}: {len(trial.calls)} calls, {trial.cuts} cuts, {outcome}")
    return "\n".join([*lines, f"{clean_count} of {len(trials)} ended without a mistake."])
