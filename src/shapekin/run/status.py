"""The status of an unfinished run, read from its work directory."""

from pathlib import Path
from typing import Any

from shapekin.run.lock import is_running, read_status
from shapekin.run.work_directory import WorkDirectory


def describe_unfinished_run(result: Path) -> dict[str, Any]:
    """Return the JSON status of the run that writes `result`, or an empty dict if there is none."""
    if not result.name:
        return {}
    work_directory = WorkDirectory(result, lambda _: None)
    status, manifest = read_status(work_directory.path), work_directory.read_manifest()
    if not status and not manifest:
        return {}
    return {
        "status": "running" if is_running(work_directory.path, status) else "stopped",
        "stage": status.get("stage", "starting"),
        "progress": status.get("progress", 0.0),
        "host": status.get("host"),
        "pid": status.get("pid"),
        "subjects": len(manifest["inputs"]) if manifest else None,
        "recipe": manifest.get("recipe"),
        "has_checkpoint": bool(
            work_directory.list_files("checkpoint-*.h5")
            or work_directory.list_files("subjects-*.h5")
        ),
    }
