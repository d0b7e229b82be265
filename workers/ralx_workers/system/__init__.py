"""The calls that only Linux has, each made in one place. Any process uses them, through this module alone.

Every process needs `descriptors` and `libc`. Each other module loads when one of its names is first used.
"""

from typing import TYPE_CHECKING

from ralx_workers.system.descriptors import *  # noqa: F403
from ralx_workers.system.libc import *  # noqa: F403

if TYPE_CHECKING:
    from ralx_workers.system.files import *  # noqa: F403
    from ralx_workers.system.locks import *  # noqa: F403
    from ralx_workers.system.peers import *  # noqa: F403
    from ralx_workers.system.process_info import *  # noqa: F403
    from ralx_workers.system.requirements import *  # noqa: F403
    from ralx_workers.system.sealed_files import *  # noqa: F403
    from ralx_workers.system.sockets import *  # noqa: F403
    from ralx_workers.system.terminals import *  # noqa: F403
    from ralx_workers.system.threads import *  # noqa: F403
    from ralx_workers.system.trees import *  # noqa: F403
else:
    _NAMES = {
        "files": "birth_time descriptor_named descriptor_path held_file held_name inherited_descriptors "
        "is_mount_point name_file paths_in unnamed_file watch_removals",
        "locks": "lock_within",
        "peers": "HIDDEN Difference compare_confinement descriptor_fields is_server name_as_server "
        "status_fields",
        "process_info": "borrows_memory cpu_count cpu_time erase_initial_variables initial_environment "
        "mapping_at mount_points_elsewhere offer_to_oom_killer open_files open_status pending_in "
        "pending_signals resident_size shared_mappings thread_names",
        "requirements": "Unsupported require_children require_for_workers require_memfd require_own_proc "
        "require_pidfd require_proc",
        "sealed_files": "map_privately sealed_file",
        "sockets": "all_descriptors receive",
        "terminals": "TerminalUse",
        "threads": "block_signals fit_to_stack report_exception start_thread",
        "trees": "adopting_nobody become_subreaper boot_ticks children has_ended host_pid kill_stray "
        "kill_trees note_host open_children signal_process stat_fields stop_tree sweep thread_children "
        "walk_trees",
    }

    def __getattr__(name):
        for module, names in _NAMES.items():
            if name in names.split():
                globals()[name] = getattr(__import__(f"{__name__}.{module}", fromlist=[name]), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
