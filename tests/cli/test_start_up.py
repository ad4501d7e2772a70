import subprocess
import sys


def test_importing_the_api_loads_no_library_that_only_some_commands_need():
    listing = "import sys, handfast.api; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", listing], capture_output=True, text=True, check=True).stdout.split()
    assert "handfast.api" in loaded
    assert {"fastapi", "faststream", "httpx", "openpyxl", "sqlalchemy", "uvicorn"}.isdisjoint(loaded)
