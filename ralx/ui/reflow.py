"""Finding the top of the prompt again in a terminal that rewraps its rows when the window narrows."""

import os
from collections.abc import Callable

from prompt_toolkit.application import Application
from prompt_toolkit.data_structures import Point

# An unknown terminal is taken to clip, as xterm does: a wrong guess the other way would erase output.
_TERMS = ("tmux", "screen", "alacritty", "foot", "wezterm", "xterm-ghostty", "xterm-kitty")
MARKERS = ("TMUX", "VTE_VERSION", "KONSOLE_VERSION", "TERM_PROGRAM", "WT_SESSION")


def follow_rewrapping(app: Application[str], is_tall: Callable[[], bool]) -> None:
    """prompt_toolkit would go up by the rows that it drew, and leave the rest of the strip behind.

    Rewrapping pushes the top of a tall prompt into the scrollback, where nothing can erase it. So while
    `is_tall()`, the prompt is on the alternate screen, which has none.
    """
    if not (os.environ.get("TERM", "").startswith(_TERMS) or any(map(os.environ.get, MARKERS))):
        return
    renderer, erase = app.renderer, app.renderer.erase

    def erase_rewrapped(leave_alternate_screen: bool = True) -> None:
        if renderer._in_alternate_screen:
            app.output.write_raw("\x1b[H")
            renderer._cursor_pos = Point(0, 0)
        elif (screen := renderer.last_rendered_screen) is not None and has_narrowed():
            columns, cursor = app.output.get_size().columns, renderer._cursor_pos
            rows, x = divmod(cursor.x, columns)
            for y in range(cursor.y):
                cells = screen.data_buffer[y].items()
                rows += max((at for at, cell in cells if cell.char != " "), default=0) // columns + 1
            renderer._cursor_pos = Point(x, rows)
        erase(leave_alternate_screen)

    def has_narrowed() -> bool:
        return renderer._last_size is not None and app.output.get_size().columns < renderer._last_size.columns

    def before_render(_: object) -> None:
        """A redraw for a worker's output can come before the signal is handled."""
        is_alternate = is_tall() and not app.is_done
        if has_narrowed() or is_alternate != renderer._in_alternate_screen:
            erase_rewrapped(leave_alternate_screen=not is_alternate)
        if is_alternate and not renderer._in_alternate_screen:
            app.output.enter_alternate_screen()
            renderer._in_alternate_screen = True  # So the renderer leaves it whenever it steps aside.

    renderer.erase = erase_rewrapped  # type: ignore[method-assign]
    app.before_render += before_render
