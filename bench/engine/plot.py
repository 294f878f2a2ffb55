"""Draws decode speeds, beside the peers' and the card's ceiling, from the JSON lines that decode.py prints."""

import argparse
import itertools
import sys
from pathlib import Path

import msgspec
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

KOGD_COLOUR = "#1f66c1"
PEER_COLOURS = ("#a3abb5", "#d9b382", "#8fbfa6", "#b7a0c9")
GROUP_HEIGHT = 0.76  # of the distance between two results


class DecodeResult(msgspec.Struct):
    model: str
    context: int
    card: str
    tokens_per_s: float
    ceiling_tokens_per_s: float
    peers: dict[str, float]
    quantization: str | None = None
    weights: str = "real"

    @property
    def label(self) -> str:
        notes = [self.quantization, f"context {self.context:,}", self.weights == "random" and "random weights"]
        return f"{self.model}\n{', '.join(note for note in notes if note)}"


def read_results(paths: list[Path]) -> list[DecodeResult]:
    decoder = msgspec.json.Decoder(DecodeResult)
    results: list[DecodeResult] = []
    for path in paths:
        try:
            results += decoder.decode_lines(path.read_bytes())
        except (OSError, msgspec.DecodeError) as error:
            sys.exit(f"cannot read {path}: {error}; give files of decode.py's JSON lines")
    if not results:
        sys.exit("no results to draw; give files of decode.py's JSON lines")
    return results


def draw_card(axes: Axes, results: list[DecodeResult], colours: dict[str, str]) -> None:
    """Bars are shares of each row's ceiling, since on one scale of tokens/s a large model's bars would vanish."""
    bar_height = GROUP_HEIGHT / len(colours)
    for row, result in enumerate(results):
        speeds = {"kogd": result.tokens_per_s, **result.peers}
        for place, (name, speed) in enumerate(speeds.items()):
            middle = row + (place - (len(speeds) - 1) / 2) * bar_height
            share = speed / result.ceiling_tokens_per_s
            axes.barh(middle, share, bar_height * 0.9, color=colours[name])
            label_fits = share > 0.2
            axes.text(
                share + (-0.01 if label_fits else 0.01),
                middle,
                f"{speed:,.0f} tokens/s" if name == "kogd" else f"{speed:,.0f}",
                horizontalalignment="right" if label_fits else "left",
                verticalalignment="center_baseline",
                fontsize=9,
                fontweight="bold" if name == "kogd" else "normal",
                color="white" if name == "kogd" and label_fits else "black",
            )
        axes.text(1.01, row, f"ceiling\n{result.ceiling_tokens_per_s:,.0f}", verticalalignment="center", fontsize=9)
    axes.axvline(1, color="#222222", linewidth=1, linestyle="--")
    axes.set_yticks(range(len(results)), [result.label for result in results])
    axes.set(xlim=(0, 1.1), ylim=(len(results) - 0.5, -0.5))
    axes.set_title(results[0].card, loc="left", fontsize=11, fontweight="bold")
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)


def draw(results: list[DecodeResult]) -> Figure:
    """One panel for each card."""
    cards: dict[str, list[DecodeResult]] = {}
    for result in results:
        cards.setdefault(result.card, []).append(result)
    peers = dict.fromkeys(name for result in results for name in result.peers)
    colours = {"kogd": KOGD_COLOUR, **dict(zip(peers, itertools.cycle(PEER_COLOURS)))}

    height_inches = 0.7 + 0.4 * len(cards) + len(results) * (0.25 + 0.24 * len(colours))
    figure = Figure(figsize=(9, height_inches), layout="constrained")
    heights = [len(rows) for rows in cards.values()]
    panels = figure.subplots(len(cards), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, rows in zip(panels, cards.values(), strict=True):
        draw_card(axes, rows, colours)
    panels[-1].set_xlabel("Decode speed at batch 1, as a share of what the card's memory read rate allows")
    keys = [Patch(color=colour, label=name) for name, colour in colours.items()]
    figure.legend(handles=keys, loc="outside upper right", ncols=len(keys), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="files with one result on each line")
    parser.add_argument("--output", type=Path, default=Path("docs/decode.png"), help="a .png or .svg file")
    arguments = parser.parse_args()
    draw(read_results(arguments.results)).savefig(arguments.output, dpi=150)


if __name__ == "__main__":
    main()
