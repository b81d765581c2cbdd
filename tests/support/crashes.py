"""Kill a run at each step by which it changes its output."""

import json
import signal
import subprocess
import sys
import textwrap

KILLED_AT_EVERY_STEP = """
    import json, os, signal, sys
    import pipeline, pipeline.job, psutil
    from pipeline.storage import place_at
    from pipeline.storage.remote import RemotePlace

    config, steps = json.loads(sys.argv[1]), 0
    output = place_at(config["output"]["path"])

    def dying(function):
        def call(*arguments, **options):
            global steps
            steps -= 1
            if steps == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)
        return call

    for name in () if output.remote else ("rename", "replace", "unlink", "rmdir", "fsync"):
        setattr(os, name, dying(getattr(os, name)))
    for name in ("write", "upload", "swap", "copy_from", "remove") if output.remote else ():
        setattr(RemotePlace, name, dying(getattr(RemotePlace, name)))

    pipeline.run(config | {"output": {"path": sys.argv[2], "formats": "parquet"}})  # To warm up.
    if output.remote:
        import s3fs
    for line in sys.stdin:
        if not (child := os.fork()):
            steps = int(line)
            pipeline.run(config, force=True)
            os._exit(0)
        print(os.waitpid(child, 0)[1], flush=True)
"""


def killed_at_every_step(config, scratch):
    """Force the job again and again, kill it one step later each time, and yield after each."""
    script = textwrap.dedent(KILLED_AT_EVERY_STEP)
    arguments = [sys.executable, "-c", script, json.dumps(config), str(scratch / "warm")]
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as runner:
        for step in range(1, 100):
            print(step, file=runner.stdin, flush=True)
            status = int(runner.stdout.readline())
            yield
            if status != signal.SIGKILL:
                break
    assert status == 0 and step > 8
