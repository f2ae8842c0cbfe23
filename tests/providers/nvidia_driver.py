"""A machine's NVIDIA driver, as far as nvidia-smi shows it."""

import os

# Each GPU's memory in use is in a file of its own, which a test's job may write to.
NVIDIA_SMI = """\
#!/bin/sh
here="$(dirname "$0")"
echo "$*" >> "$here/calls"
[ -e "$here/hangs" ] && exec sleep 100
[ -e "$here/broken" ] && { echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18; }
fields="$(echo "$1" | sed -n 's/^--query-gpu=//p')"
[ -n "$fields" ] || exec echo '| NVIDIA-SMI 570.1   Driver Version: 570.1   CUDA Version: 12.8 |'
index=0
while read -r name; do
    echo "$fields" | sed "s/,/, /g; s/index/$index/; s/uuid/GPU-${index}abc-def/; s/name/$name/; s/utilization.gpu/0/
        s/memory.used/$(cat "$here/used-$index")/"
    index=$((index + 1))
done < "$here/names"
"""


def install_driver(folder, monkeypatch, *names):
    """Gives this process and its children these GPUs. Gives the folder with the driver's files."""
    (driver := folder / "driver").mkdir()
    (driver / "nvidia-smi").write_text(NVIDIA_SMI)
    (driver / "nvidia-smi").chmod(0o755)
    (driver / "names").write_text("".join(f"{name}\n" for name in names))
    for index in range(len(names)):
        (driver / f"used-{index}").write_text("1")
    monkeypatch.setenv("PATH", f"{driver}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("DRIVER", str(driver))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    return driver
