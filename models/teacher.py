"""Finding a teacher by its name, without loading it."""

import re
from pathlib import Path

from vild.models.hub import hub_file, hub_folder
from vild.models.teachers import align_teacher, open_clip_teacher, own_teacher
from vild.models.teachers.interface import Teacher
from vild.models.teachers.own_teacher import OwnTeacher
from vild.models.teachers.weights import NO_PICKLE
from vild.schemas.errors import VildError
from vild.schemas.plugins import is_function_name
from vild.schemas.records import TeacherIdentity
from vild.schemas.runs import RUN_INFO, RunInfo
from vild.schemas.table import Table

__all__ = ["OwnTeacher", "Teacher", "find_same_teacher", "find_teacher", "teacher_of"]

HUB = "hf-hub:"


def find_teacher(name: str) -> Teacher:
    """`name` is open_clip's MODEL/TAG, hf-hub:ORG/REPO, a folder, or package.module:function.

    The last runs code. A name that was read from a store or a run goes to `find_same_teacher`.
    """
    if is_function_name(name):
        return own_teacher.from_function(name)
    if (folder := Path(name).expanduser()).is_dir():
        return _from_folder(folder.resolve())
    if folder.is_absolute() or name.startswith("."):
        raise VildError(f"The teacher's folder {name} does not exist.")
    # Any other ORG/REPO is taken for MODEL/TAG, so that a slip of the hand gets a suggestion.
    if name.startswith(HUB) or re.fullmatch(r"[\w.-]+/align[\w.-]*", name, re.IGNORECASE):
        repository = name.removeprefix(HUB)
        return _from_folder(hub_folder(repository), repository)
    if ":" in name:
        raise VildError(f"There is no teacher {name}. Write hf-hub:ORG/REPO or package.module:function.")
    return open_clip_teacher.from_catalogue(name if "/" in name else f"{name}/openai")


def find_same_teacher(stored_name: str, identity: TeacherIdentity, given: str | None = None) -> Teacher:
    """The teacher that a table or a run was made with. `given` is what the user typed, if anything."""
    if not given and is_function_name(stored_name):
        raise VildError(
            f"These vectors were made by the function {stored_name}, and vild runs only code that you name. "
            f"If you trust it, add --teacher {stored_name} to a command that reads them, "
            f"or teacher={stored_name} to train."
        )
    teacher = find_teacher(name := given or stored_name)
    if teacher.identity != identity:
        parts = "weights, settings or source" if is_function_name(name) else "weights or settings"
        raise VildError(
            f"{name} is not the teacher that made these vectors: its {parts} differ. "
            f"The weights' SHA-256 was {identity.sha256[:16]}."
        )
    return teacher


def teacher_of(table: Table, given: str | None = None) -> Teacher:
    """The teacher in whose space an embeddings or regions table's `embedding` column is."""
    header = table.header
    if header.kind == "embeddings":
        return find_same_teacher(header.origin, TeacherIdentity(**header.recipe["teacher"]), given)
    if (source := RunInfo.from_bytes(table.attachment(RUN_INFO) or b"").distillation) is None:
        raise VildError(f"The {table} is from {header.origin}, which was trained without a teacher.")
    return find_same_teacher(source.teacher_name, source.teacher, given)


def _from_folder(folder: Path, repository: str | None = None) -> Teacher:
    """The folder of a hub's `repository` has its small files, and the weights are still to be fetched."""
    name = f"{HUB}{repository}" if repository else str(folder)
    if (folder / open_clip_teacher.CONFIG).is_file():
        from_files, file = open_clip_teacher.from_files, open_clip_teacher.WEIGHTS
    elif align_teacher.is_align(folder):
        from_files, file = align_teacher.from_files, align_teacher.WEIGHTS
    else:
        raise VildError(
            f"{name} is not a teacher: it needs open_clip's {open_clip_teacher.CONFIG}, "
            f"or the {align_teacher.CONFIG} of transformers' AlignModel."
        )
    weights = hub_file(repository, file, NO_PICKLE) if repository else folder / file
    if not weights.is_file():
        raise VildError(f"{name} is not a teacher: it needs {file}. {NO_PICKLE}")
    return from_files(name, folder, weights)
