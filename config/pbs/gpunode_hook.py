"""OpenPBS hook that runs gpunode's prolog and epilog. Load it with hook.qmgr."""

import subprocess

import pbs  # type: ignore[import-not-found]

HOOKS = "/usr/lib/gpunode/gpunode-hook-"
# Below the hook's alarm of 30 s.
TIME_LIMIT = 25


def refusal(hook: str, variables: "dict[str, str]") -> str:
    """Run the hook, and return why it refuses the job, or nothing."""
    try:
        answer = subprocess.run(
            [HOOKS + hook],
            env=variables,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            timeout=TIME_LIMIT,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        # A broken checker is no reason to keep jobs away.
        pbs.logmsg(pbs.LOG_WARNING, f"gpunode: {error}")
        return ""
    return answer.stdout.strip() if answer.returncode == 1 else ""


event = pbs.event()
job = {"PBS_JOBID": event.job.id}
for variable, attribute in [("PBS_O_LOGNAME", "euser"), ("PBS_EXIT_STATUS", "Exit_status")]:
    value = getattr(event.job, attribute, None)
    if value is not None:
        job[variable] = str(value)
reason = refusal("pbs" if event.type == pbs.EXECJOB_BEGIN else "pbs-epilog", job)
if reason:
    event.job.rerun()
    event.reject(reason)
else:
    event.accept()
