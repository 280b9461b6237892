"""Windows only: delay process termination on console close, log-off and shutdown until the run is saved."""

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import wintypes

assert sys.platform == "win32"

CTRL_CLOSE_EVENT, CTRL_LOGOFF_EVENT, CTRL_SHUTDOWN_EVENT = 2, 5, 6
WM_CLOSE, WM_QUIT, WM_ENDSESSION = 0x10, 0x12, 0x16
GWLP_WNDPROC = -4
FIRST_SHUTDOWN_LEVEL = 0x3FF
WINDOW_TITLE = "unigym shutdown listener"

_MESSAGE_TYPES = wintypes.HWND, wintypes.UINT, wintypes.WPARAM, wintypes.LPARAM
_ConsoleHandler = ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.DWORD)
_WindowProcedure = ctypes.WINFUNCTYPE(wintypes.LPARAM, *_MESSAGE_TYPES)
_kernel32, _user32 = ctypes.WinDLL("kernel32"), ctypes.WinDLL("user32")
_user32.CreateWindowExW.restype = wintypes.HWND
_user32.DefWindowProcW.argtypes, _user32.DefWindowProcW.restype = _MESSAGE_TYPES, wintypes.LPARAM


@contextmanager
def delay_termination(request_stop: Callable[[], None]) -> Iterator[None]:
    """On a termination event, call `request_stop` on another thread and block that thread until the context exits.

    Windows terminates the process when the handler returns, or after about 5 seconds.
    """
    exited = threading.Event()

    def stop_and_wait() -> None:
        request_stop()
        exited.wait()

    # At log-off, notify this process before its workers and Unity players.
    _kernel32.SetProcessShutdownParameters(FIRST_SHUTDOWN_LEVEL, 0)
    with ExitStack() as cleanup:
        cleanup.enter_context(_handle_console_close(stop_and_wait))
        cleanup.enter_context(_handle_session_end(stop_and_wait))
        cleanup.callback(exited.set)  # runs first, because removing a handler blocks while the handler runs
        yield


@contextmanager
def _handle_console_close(callback: Callable[[], None]) -> Iterator[None]:
    @_ConsoleHandler
    def handle_event(event: int) -> bool:
        if event not in (CTRL_CLOSE_EVENT, CTRL_LOGOFF_EVENT, CTRL_SHUTDOWN_EVENT):
            return False  # the C runtime converts Ctrl-C and Ctrl-Break to signals
        callback()
        return True

    _kernel32.SetConsoleCtrlHandler(handle_event, True)
    try:
        yield
    finally:
        _kernel32.SetConsoleCtrlHandler(handle_event, False)


@contextmanager
def _handle_session_end(callback: Callable[[], None]) -> Iterator[None]:
    """A process that has loaded user32.dll is notified of log-off only through a window, so create a hidden one."""
    window_created = threading.Event()

    @_WindowProcedure
    def handle_message(window: int, message: int, wparam: int, lparam: int) -> int:
        if (message == WM_ENDSESSION and wparam) or message == WM_CLOSE:  # taskkill without /F sends WM_CLOSE
            callback()
        return _user32.DefWindowProcW(window, message, wparam, lparam)

    def run_message_loop() -> None:
        window = wintypes.HWND(_user32.CreateWindowExW(0, "STATIC", WINDOW_TITLE, *[0] * 5, *[None] * 4))
        _user32.SetWindowLongPtrW(window, GWLP_WNDPROC, handle_message)
        window_created.set()
        message = ctypes.byref(wintypes.MSG())
        while _user32.GetMessageW(message, None, 0, 0) > 0:
            _user32.DispatchMessageW(message)
        _user32.DestroyWindow(window)

    thread = threading.Thread(target=run_message_loop, name="shutdown-listener", daemon=True)
    thread.start()
    window_created.wait()
    try:
        yield
    finally:
        _user32.PostThreadMessageW(thread.native_id, WM_QUIT, None, None)
        thread.join()
