import subprocess
from pathlib import Path

UNIT = Path(__file__).resolve().parents[2] / "deploy" / "treadle.service"


def test_systemd_accepts_the_unit(treadle, tmp_path):
    """The check wants to find the program, so it is told where the build is."""
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("ExecStart=treadle ", f'ExecStart="{treadle}" '))
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0 and UNIT.name not in result.stderr, result.stderr
