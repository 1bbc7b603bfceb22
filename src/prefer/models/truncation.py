"""Fits a message into a model's input by truncating the row, never the instruction."""

from collections.abc import Callable

from prefer.core.errors import InputError
from prefer.core.task import Message

MAX_CHARACTERS_PER_TOKEN = 32  # text beyond this many times the limit is dropped before tokenization
_MIN_ROW_TOKENS = 16
_SEARCH_RESOLUTION = 50  # the binary search stops within 1/50 of the longest length that fits


def truncate_message(message: Message, count_tokens: Callable[[str], int], limit: int) -> Message:
    """Return ``message`` itself if it fits ``limit`` tokens, or a copy with its longest cells truncated."""

    def truncate_cells(length: int) -> Message:
        return message.replace_cells(tuple(cell[:length] for cell in message.cells))

    max_cell_length = max(map(len, message.cells), default=0)
    lower_bound, upper_bound = 0, min(max_cell_length, MAX_CHARACTERS_PER_TOKEN * limit)
    if count_tokens(truncate_cells(upper_bound).text) <= limit:
        return message if upper_bound == max_cell_length else truncate_cells(upper_bound)
    fixed_tokens = count_tokens(truncate_cells(0).text)
    if fixed_tokens + _MIN_ROW_TOKENS > limit:
        raise InputError(
            f"The instruction and labels take {fixed_tokens} of the {limit} input tokens, leaving no room "
            "for a row. Shorten them, or fit with a higher --max-input-tokens."
        )
    while upper_bound - lower_bound > 1 + lower_bound // _SEARCH_RESOLUTION:
        midpoint = (lower_bound + upper_bound) // 2
        if count_tokens(truncate_cells(midpoint).text) <= limit:
            lower_bound = midpoint
        else:
            upper_bound = midpoint
    return truncate_cells(lower_bound)
