"""The calls that differ between operating systems. Any process uses them."""

from ralx_workers.system.linux import become_subreaper, children, kill_trees, sweep
from ralx_workers.system.wakeup import Wakeup

__all__ = ["Wakeup", "become_subreaper", "children", "kill_trees", "sweep"]
