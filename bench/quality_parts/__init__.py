"""The parts of bench/quality.py: `holes` cuts and scores, `window` is the baseline, and `product` asks kogd."""


class QualityError(Exception):
    """The run cannot give honest figures. The message is one line that names the cause and the cure."""
