"""Disable the Windows APIs that Wine 8 lacks. The standard library has a fallback for each."""

import _winapi
import sys

del _winapi.CopyFile2
sys.modules["_wmi"] = None
