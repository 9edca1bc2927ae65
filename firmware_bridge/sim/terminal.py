"""Puts a controller on the far end of a pseudo-terminal."""

import contextlib
import os
import select
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from ripeline.firmware_bridge.errors import ArmError

TICK_S = 0.005

# Takes the bytes that arrived and the milliseconds since the start; returns its answer.
Board = Callable[[bytes, int], bytes]


@contextlib.contextmanager
def serve(board: Board, link: Path | None = None) -> Iterator[str]:
    """Runs `board` in a thread, and gives the port to open: `link`, if there is one."""
    if os.name != "posix":
        raise ArmError("The simulated arm needs pseudo-terminals: use Linux, macOS or WSL.")
    import tty

    with contextlib.ExitStack() as stack:
        # Holding the host's end open too lets hosts come and go.
        ours, hosts = os.openpty()
        stack.callback(os.close, ours)
        stack.callback(os.close, hosts)
        tty.setraw(hosts)
        os.set_blocking(ours, False)
        device = os.ttyname(hosts)

        finished = threading.Event()
        thread = threading.Thread(target=_pump, args=(board, ours, finished), daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(finished.set)
        if link:
            stack.enter_context(_linked(link, device))
        yield str(link or device)


def _pump(board: Board, terminal: int, finished: threading.Event) -> None:
    started_s = time.monotonic()
    while not finished.is_set():
        readable, _, _ = select.select([terminal], [], [], TICK_S)
        received = os.read(terminal, 4096) if readable else b""
        if answer := board(received, int((time.monotonic() - started_s) * 1000)):
            with contextlib.suppress(BlockingIOError):  # nobody is listening
                os.write(terminal, answer)


@contextlib.contextmanager
def _linked(link: Path, device: str) -> Iterator[None]:
    lock = FileLock(f"{link}.lock")
    try:
        if link.exists() and not _points_at_terminal(link):
            raise ArmError(f"{link} already exists. Give --link a path that is free.")
        # A killed simulator leaves its link behind, and its terminal's number is soon reused,
        # so only the lock tells whether the link is still in use.
        lock.acquire(timeout=0)
        link.unlink(missing_ok=True)
        link.symlink_to(device)
    except Timeout:
        raise ArmError(f"Another simulator is on {link}. Stop it, or choose a new path.") from None
    except OSError as error:
        lock.release()
        raise ArmError(f"Cannot make the link {link}: {error.strerror}.") from error
    try:
        yield
    finally:
        link.unlink(missing_ok=True)
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()


def _points_at_terminal(link: Path) -> bool:
    return link.is_symlink() and str(link.readlink()).startswith(("/dev/pts/", "/dev/ttys"))
