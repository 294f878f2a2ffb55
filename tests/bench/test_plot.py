import json

import pytest

from bench.engine import plot

RESULT = {
    "model": "small",
    "context": 1024,
    "card": "one card",
    "tokens_per_s": 800.0,
    "ceiling_tokens_per_s": 1000.0,
    "peers": {"torch.compile": 500.0},
    "backend": "mono",
}


def test_each_card_gets_a_panel_of_bars_scaled_to_the_ceiling(tmp_path):
    other = RESULT | {"card": "another card", "ceiling_tokens_per_s": 2000.0, "peers": {}}
    path = tmp_path / "results.jsonl"
    path.write_text(f"{json.dumps(RESULT)}\n{json.dumps(other)}\n")

    figure = plot.draw(plot.read_results([path]))
    figure.savefig(tmp_path / "plot.png")

    widths = {axes.get_title("left"): [bar.get_width() for bar in axes.patches] for axes in figure.axes}
    assert widths == {"one card": [0.8, 0.5], "another card": [0.4]}


@pytest.mark.parametrize(("text", "complaint"), [("", "no results"), ('{"model": "small"}', "context")])
def test_unusable_results_get_one_line(tmp_path, text, complaint):
    path = tmp_path / "results.jsonl"
    path.write_text(text)
    with pytest.raises(SystemExit, match=complaint):
        plot.read_results([path])
