"""A stand-in for Slurm: sbatch starts each task of an array, through a srun that only runs its command."""

import sys
from pathlib import Path

SBATCH = f"""#!{sys.executable}
import os, pathlib, re, subprocess, sys
script = pathlib.Path(sys.argv[-1]).read_text()
pathlib.Path("submitted").write_text(script)
if "partition=none" in script:
    sys.exit("sbatch: error: invalid partition")
for task in range(int(re.search(r"--array=0-(\\d+)", script)[1]) + 1):
    slurm = dict(JOB_ID=f"7{{task}}", ARRAY_JOB_ID="7", ARRAY_TASK_ID=str(task), NTASKS="1", PROCID="0")
    os.environ.update({{f"SLURM_{{k}}": v for k, v in slurm.items()}})
    subprocess.Popen(["bash", "-c", script], stdout=open(f"log{{task}}", "w"), stderr=subprocess.STDOUT)
print("Submitted batch job 7")
"""
SRUN = '#!/bin/bash\n[[ $1 == --unbuffered ]] && shift 5\nexec "$@"\n'


def install(folder, **more):
    """Writes the programs, and `more` of them, into `folder`."""
    folder.mkdir()
    for name, text in ({"sbatch": SBATCH, "srun": SRUN, "sacct": "#!/bin/sh\n"} | more).items():
        Path(folder, name).write_text(text)
        Path(folder, name).chmod(0o755)
    return folder
