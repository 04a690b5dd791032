"""The part of the image that a grid lies over, for models that crop or pad."""

type Interval = tuple[float, float]
type Span = tuple[Interval, Interval]
"""Top and bottom, then left and right, in shares of the image. Padding lies below 0 or above 1."""
WHOLE: Span = ((0.0, 1.0), (0.0, 1.0))
SLACK = 0.25
"""A grid whose edges are within this many cells of the image's is taken to lie over the whole."""


def within(frame: Span, span: Span) -> Span:
    """Where `span` lies, if it is given in shares of `frame`."""
    rows, columns = (
        (low + (high - low) * begin, low + (high - low) * end)
        for (low, high), (begin, end) in zip(frame, span, strict=True)
    )
    return rows, columns


def snapped(span: Span, grid: tuple[int, int]) -> Span:
    rows, columns = (
        (0.0, 1.0) if max(abs(low), abs(high - 1)) < SLACK * (high - low) / cells else (low, high)
        for (low, high), cells in zip(span, grid, strict=True)
    )
    return rows, columns
