"""A stand-in for Slurm, with one node, which is this machine.

sbatch starts each job of an array, and sacct says how they have ended. srun starts the tasks of a step, with
the variables of srun(1). scontrol notes what it is asked in the file `scontrol-calls`, and refuses.
"""

import os
import socket
import sys
from pathlib import Path

SBATCH = f"""#!{sys.executable}
import os, pathlib, re, subprocess, sys
script = pathlib.Path(sys.argv[-1]).read_text()
pathlib.Path("submitted").write_text(script)
if "partition=none" in script:
    sys.exit("sbatch: error: invalid partition")
array, number = re.search(r"--array=0-(\\d+)", script), os.getpid()
for task in range(int(array[1]) + 1 if array else 1):
    name = f"{{number}}_{{task}}" if array else str(number)
    slurm = dict(JOB_ID=name.replace("_", ""), NTASKS="1", PROCID="0")
    slurm |= dict(ARRAY_JOB_ID=str(number), ARRAY_TASK_ID=str(task)) if array else {{}}
    os.environ.update({{f"SLURM_{{k}}": v for k, v in slurm.items()}})
    ending = f'bash -c "$0" && state=COMPLETED || state=FAILED; echo "{{name}}|$state|localhost" >> accounts'
    if "mem=1M" in script:
        ending = f'echo "{{name}}|OUT_OF_MEMORY|localhost" >> accounts'
    log = open(f"log{{task}}", "w")
    subprocess.Popen(["bash", "-c", ending, script], stdout=log, stderr=log)
print("Submitted batch job", number)
"""
SRUN = """#!/bin/bash
tasks=${SLURM_NTASKS:-1}
while [[ $1 == -* ]]; do
  case $1 in
    --output | --error) shift ;;
    -n) tasks=$2; shift ;;
    --ntasks=*) tasks=${1#*=} ;;
    --cpus-per-task=*) export SLURM_CPUS_PER_TASK=${1#*=} ;;
  esac
  shift
done
export SLURM_JOB_ID=${SLURM_JOB_ID:-7} SLURM_STEP_ID=0 SLURM_STEP_NODELIST=127.0.0.1
export SLURM_NTASKS=$tasks SLURM_STEP_NUM_TASKS=$tasks
for ((rank = 0; rank < tasks; rank++)); do
  SLURM_PROCID=$rank SLURM_LOCALID=$rank sh -c 'export SLURM_TASK_PID=$$; exec "$@"' task "$@" &
  started+=($!)
done
for pid in "${started[@]}"; do wait "$pid" || status=$?; done
exit "${status:-0}"
"""
SACCT = '#!/bin/sh\necho "JobID|State|NodeList"\ncat accounts 2>/dev/null || true\n'
SCONTROL = (
    '#!/bin/sh\necho "$@" >> scontrol-calls\necho "Requested operation is presently disabled" >&2\nexit 1\n'
)


def install(folder, **more):
    """Writes the programs, and `more` of them, into `folder`."""
    folder.mkdir()
    for name, text in ({"sbatch": SBATCH, "srun": SRUN, "sacct": SACCT, "scontrol": SCONTROL} | more).items():
        Path(folder, name).write_text(text)
        Path(folder, name).chmod(0o755)
    return folder


def environment(folder, **more):
    """With the programs on the path, and with tasks that meet at a free port of the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    return os.environ | {
        "PATH": os.pathsep.join(
            [str(install(folder, **more)), str(Path(sys.executable).parent), os.environ["PATH"]]
        ),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
