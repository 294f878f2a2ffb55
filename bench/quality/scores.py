"""Scores the answers, and prints the scores as a table."""

import random
import statistics
from collections import Counter
from typing import Any

from bench.quality.holes import Hole
from bench.quality.product import ABLATIONS, HoleAnswer

_RESAMPLES = 2000

Json = dict[str, Any]


def score(holes: list[Hole], answers: dict[str, list[HoleAnswer]]) -> Json:
    """An ablation has answered only the first holes, and is compared with the default on those."""
    right = {
        name: [hole.is_filled_by(answer.text) for hole, answer in zip(holes, given, strict=False)]
        for name, given in answers.items()
    }
    return {
        "holes": len(holes),
        **{
            name: {"offered": sum(bool(answer.text.strip()) for answer in answers[name]), "right": sum(right[name])}
            for name in ("kogd", "window")
        },
        "ratio": sum(right["kogd"]) / sum(right["window"]) if any(right["window"]) else None,
        "ratio_interval": _ratio_interval(list(zip(right["kogd"], right["window"], strict=True))),
        "with_other_files": sum(answer.had_other_files for answer in answers["kogd"]),
        "rules": dict(Counter(answer.rule for answer in answers["kogd"]).most_common()),
        "ablations": {name: _against(right["kogd"], right[name]) for name in ABLATIONS if right.get(name)},
    }


def _against(default: list[bool], variant: list[bool]) -> Json:
    pairs = list(zip(default, variant, strict=False))
    return {
        "holes": len(pairs),
        "default_right": sum(default[: len(pairs)]),
        "right": sum(variant),
        "gained": pairs.count((False, True)),
        "lost": pairs.count((True, False)),
    }


def _ratio_interval(pairs: list[tuple[bool, bool]]) -> list[float] | None:
    """The middle 95% of a paired bootstrap. None if the baseline is so seldom right that there is no bound."""
    generator, ratios = random.Random(0), []
    for _ in range(_RESAMPLES):
        sample = generator.choices(pairs, k=len(pairs))
        if not (window := sum(theirs for _, theirs in sample)):
            return None
        ratios.append(sum(ours for ours, _ in sample) / window)
    low, *_, high = statistics.quantiles(ratios, n=40)
    return [low, high]


def describe(result: Json) -> str:
    rows = [
        "{model} on {device}, {dtype}; {files} files, seed {seed}, prompts of {budget_bytes} bytes".format(**result)
    ]
    for kind, title, right in (("lines", "Rests of lines", "exact"), ("bodies", "Function bodies", "parse")):
        figures = result[kind]
        rows.append(f"\n{title}: {figures['holes']} holes, {figures['with_other_files']} with other files as context")
        for name in ("kogd", "window"):
            rows.append(f"  {name:<20}{figures[name]['offered']:>6} offered{figures[name]['right']:>6} {right}")
        if interval := figures["ratio_interval"]:
            rows.append(f"  kogd / window       {figures['ratio']:>6.2f} (95%: {interval[0]:.2f} to {interval[1]:.2f})")
        for name, each in figures["ablations"].items():
            against = "on the first {holes}, against {default_right}: {gained} gained, {lost} lost".format(**each)
            rows.append(f"  {name:<20}{each['right']:>6} {right} {against}")
    return "\n".join(rows)
