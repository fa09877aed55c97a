"""What every figure needs, whichever layer draws it."""

from typing import Any


def literal(label: str, unit: Any = None) -> str:
    """Return an axis label that Matplotlib shows as typed, not as mathematics."""
    return (f"{label} [{unit}]" if unit else label).replace("$", r"\$")


def shown_once(figure: Any) -> Any:
    """Keep a notebook from showing the figure twice: when the cell ends, and as its result."""

    def show() -> None:
        import matplotlib.pyplot as plt
        from IPython.display import display

        del figure._ipython_display_
        display(figure)
        plt.close(figure)

    figure._ipython_display_ = show
    return figure
