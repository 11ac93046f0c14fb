"""The `rgm` command, without what Windows or macOS lacks: `python without_posix.py train ...`.

Modules and functions are hidden from rgm's own modules.
The libraries still see them, since each has its own code for those systems.
"""

import builtins
import os
import sys
from types import ModuleType

MODULES = "fcntl grp posix pty pwd readline resource syslog termios tty".split()  # noqa: SIM905
PREFIXES = {
    "os": """chown confstr fchdir fchmod fchown fdatasync fork fstatvfs getegid geteuid getgid getgroups getloadavg
        getpg getpriority getsid getuid killpg lchown lockf memfd_ mkfifo nice O_CLOEXEC O_DIRECT O_NOFOLLOW
        O_NONBLOCK O_SYNC O_TMPFILE openpty pathconf pipe2 posix_ pread pwrite register_at_fork sched_ sendfile setpg
        setsid statvfs sync sysconf ttyname uname wait3 wait4 waitid WNOHANG""",
    "signal": """alarm pause pthread_ setitimer SIGALRM SIGCHLD SIGCONT SIGHUP siginterrupt SIGKILL SIGPIPE SIGQUIT
        SIGSTOP SIGTSTP SIGUSR sigwait SIGWINCH SIGXCPU""",
    "mmap": "MADV_ MAP_ PROT_",
    "select": "epoll poll",
    "socket": "AF_UNIX",
    "time": "clock_ CLOCK_ tzset",
}
real_import = builtins.__import__


def environment():
    """Variables under which the usual cache of kernels is trusted. Without user ids, it must be in the home folder."""
    from rgm.kernels import cache

    folder = str(cache.folders()[0])
    return {**os.environ, "RGM_CACHE_DIR": folder, "HOME": folder}


def hiding_import(name, globals=None, *arguments, **keywords):
    module = real_import(name, globals, *arguments, **keywords)
    if (globals or {}).get("__name__", "").partition(".")[0] != "rgm":
        return module
    if name in MODULES:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    if name not in PREFIXES:
        return module
    copy, hidden = ModuleType(name), tuple(PREFIXES[name].split())
    vars(copy).update({key: value for key, value in vars(module).items() if not key.startswith(hidden)})
    return copy


if __name__ == "__main__":
    import psutil

    for method in {"cpu_affinity", "terminal"} & set(vars(psutil.Process)):
        delattr(psutil.Process, method)
    builtins.__import__ = hiding_import
    from rgm.cli import main
    from rgm.runtime import resources

    assert not hasattr(resources.os, "sysconf")
    resources._groups = lambda controller: []
    main(sys.argv[1:])
