"""Progress reporting. The library is silent unless a caller passes a display."""


class Progress:
    """A display that shows nothing. The command line overrides these methods."""

    def start_activity(self, activity: str, total: int | None = None) -> None:
        """Begin an activity of ``total`` steps, ending the previous one."""

    def advance_steps(self, step_count: int = 1) -> None:
        """Count finished steps of the current activity."""

    def print_note(self, message: str) -> None:
        """Show a message that stays on the screen."""


class RowProgress(Progress):
    """Forward progress to ``display``, converting model requests to rows inside a batch.

    Inside a batch the count moves at the expected number of requests per row. It is exact when the batch
    ends.
    """

    def __init__(self, display: Progress) -> None:
        self._display = display
        self._row_activity: tuple[str, int | None] | None = None
        self._is_displayed = False
        self._requests_per_row = 1.0
        self._finished_rows = self._displayed_rows = self._batch_size = self._request_count = 0

    def start_activity(self, activity: str, total: int | None = None) -> None:
        """Begin an activity. Inside a batch, such as while a model loads, the row count resumes after it."""
        self._display.start_activity(activity, total)
        self._is_displayed = False
        if not self._batch_size:
            self._row_activity = None

    def advance_steps(self, step_count: int = 1) -> None:
        """Count finished model requests."""
        if self._row_activity is None:
            self._display.advance_steps(step_count)
        else:
            self._request_count += step_count
            self._display_rows(min(int(self._request_count / self._requests_per_row), self._batch_size))

    def print_note(self, message: str) -> None:
        """Forward a message to the display."""
        self._display.print_note(message)

    def start_rows(self, activity: str, row_count: int | None, requests_per_row: float) -> None:
        """Begin an activity that is counted in rows."""
        self._row_activity, self._requests_per_row = (activity, row_count), requests_per_row
        self._finished_rows, self._is_displayed = 0, False

    def start_batch(self, row_count: int) -> None:
        """Begin a batch of ``row_count`` rows."""
        self._batch_size, self._request_count = row_count, 0

    def end_batch(self) -> None:
        """Count every row of the current batch as finished."""
        self._display_rows(self._batch_size)
        self._finished_rows += self._batch_size
        self._batch_size = 0

    def _display_rows(self, batch_row_count: int) -> None:
        if self._row_activity is None:
            return
        if not self._is_displayed:
            self._display.start_activity(*self._row_activity)
            self._displayed_rows, self._is_displayed = 0, True
        self._display.advance_steps(self._finished_rows + batch_row_count - self._displayed_rows)
        self._displayed_rows = self._finished_rows + batch_row_count
