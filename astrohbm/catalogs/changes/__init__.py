"""Light curves of counts, and their likelihood summed over the times of their changes."""

from .count_series import CountSeries

__all__ = ["CountSeries"]
