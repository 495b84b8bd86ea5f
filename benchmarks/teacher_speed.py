"""`embed` beside the stock loops and beside its own engine in a plain loop, and `proposals` likewise."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from embed import time_gpu_peers
from inputs import Inputs
from photos import LARGE, first_crops, make_jobs, prepare_store
from rows import Row, faster, seconds, vild
from stock import Job, load_model, stock_loop

from vild import workflows
from vild.models.crops import Cuts, crop_windows, ensemble
from vild.models.devices import default_device, has_bfloat16
from vild.models.engines.choice import choose_engine, ranked
from vild.models.engines.engine import Engine
from vild.models.images import decode
from vild.models.student import Student
from vild.models.teacher import find_teacher
from vild.schemas.runs import read_run, read_weights

# With crops for vild and for the peer, which shrink as the teacher grows.
OTHER_TEACHERS = {
    "RN50-quickgelu/openai": (640, 320),
    "ViT-B-16-SigLIP/webli": (256, 96),
    "ViT-L-14-quickgelu/openai": (128, 32),
}


def crops_in(jobs: list[Job]) -> int:
    return sum(2 * len(boxes) for _, boxes in jobs)


def peer_rate(model: torch.nn.Module, jobs: list[Job], crops: int, *, tuned: bool) -> float:
    """Warm. The tuned loop is float32 on a CPU that would emulate bfloat16."""
    loop = partial(stock_loop, model, tuned=tuned and has_bfloat16(default_device()))
    loop(first_crops(jobs, 2))
    return crops_in(few := first_crops(jobs, crops)) / seconds(loop, few)


@dataclass
class Steady:
    """`workflows.embed` without the time that a job takes to choose its engine, which it does once."""

    teacher: str
    name: str = ""
    engine: Engine | None = None
    choosing: float = 0

    def rate(self, jobs: list[Job]) -> float:
        prepare_store(store := jobs[0][0].parent.with_name(f"{jobs[0][0].parent.name}-store"), jobs)
        ranked(find_teacher(self.teacher), "fast")
        before = self.choosing
        with patch("vild.pipeline.encoding.choose_engine", self._choose):
            whole = seconds(lambda: workflows.embed("photos", teacher=self.teacher, store=store))
        return crops_in(jobs) / (whole - self.choosing + before)

    def _choose(self, *arguments: object) -> tuple[str, Engine]:
        if self.engine is None:
            started = time.perf_counter()
            self.name, self.engine = choose_engine(*arguments)
            self.choosing = time.perf_counter() - started
        return self.name, self.engine

    def plain_rate(self, jobs: list[Job]) -> float:
        def load(job: Job) -> Cuts:
            image = decode(job[0].read_bytes())
            return Cuts(image, crop_windows(np.float32(job[1]), image.height, image.width).reshape(-1, 4))

        return crops_in(jobs) / seconds(lambda: ensemble(self.engine.encode(jobs, load)))


def command(inputs: Inputs) -> Iterator[Row]:
    """The whole command, on a machine whose engines have been timed."""
    gpu = torch.cuda.is_available()
    crops, each = (1_000_000, 300) if gpu else (10_000, 16)
    jobs = make_jobs(inputs.source, inputs.work / "command", inputs.count(crops), each)
    prepare_store(store := inputs.work / "command-store", jobs)
    ranked(find_teacher(inputs.teacher), "fast")
    model, few = load_model(inputs.teacher), inputs.count(4000 if gpu else 640)
    stock = peer_rate(model, jobs, few, tuned=False)
    ran = vild("embed", "--data", "photos", "--teacher", inputs.teacher, "--store", store, "--json")
    own, path = 2 * json.loads(ran.stdout)["computed"] / ran.seconds, "`vild embed`, the whole command"
    if gpu:
        peers = time_gpu_peers(model, first_crops(jobs, 8 * few))
        for peer, target in zip(peers, (3, 1.3), strict=True):
            yield faster(path, peer["label"], own, peer["crops"] / peer["seconds"], target, "crops/s")
        yield Row(path, "", own, 40_000, " crops/s")
        return
    vnni = has_bfloat16(default_device()) or torch.backends.cpu.get_cpu_capability() == "AVX512"
    yield faster(path, "stock loop", own, stock, 8 if vnni else 2, "crops/s")
    tuned = peer_rate(model, jobs, few, tuned=True)
    yield faster(path, "tuned stock loop", own, tuned, 2.5 if vnni else None, "crops/s")
    yield Row("`vild embed` on a GPU", "", None)


def shapes(inputs: Inputs) -> Iterator[Row]:
    """Photos of two sizes with few and many boxes, and what Beam and the store cost."""
    model, steady = load_model(inputs.teacher), Steady(inputs.teacher)
    for side, each, crops in ((None, 16, 2048), (None, 300, 1200), (LARGE, 16, 512), (LARGE, 300, 600)):
        folder = inputs.work / f"shape-{side}-{each}"
        jobs = make_jobs(inputs.source, folder, inputs.count(crops), inputs.count(each), side)
        path = f"`embed`, {'12-megapixel' if side else '640-pixel'} photos with {each} boxes"
        own, tuned = steady.rate(jobs), peer_rate(model, jobs, inputs.count(192), tuned=True)
        yield faster(path, "tuned stock loop", own, tuned, 2.5, "crops/s")
        if (side, each) == (None, 16):
            yield _overhead("`embed`", own, steady.plain_rate(jobs), "crops/s")
            yield from _share_of_matrix_rate(model, steady.name, own)


def teachers(inputs: Inputs) -> Iterator[Row]:
    for number, (teacher, (crops, few)) in enumerate(OTHER_TEACHERS.items()):
        steady = Steady(teacher)
        jobs = make_jobs(inputs.source, inputs.work / f"teacher-{number}", inputs.count(crops, 128), 16)
        own, tuned = steady.rate(jobs), peer_rate(load_model(teacher), jobs, inputs.count(few), tuned=True)
        path = f"`embed`, `{teacher.partition('/')[0]}` ({steady.name}, {steady.choosing:.0f} s to choose)"
        yield faster(path, "tuned stock loop", own, tuned, 1.5, "crops/s")


def mining(inputs: Inputs) -> Iterator[Row]:
    """On few images and on more, since a job begins by copying its proposer into the table."""
    run, info = inputs.students[0], read_run(inputs.students[0])

    def plain(own: list) -> None:
        student = Student.restore(info, read_weights(run, info))
        for image in (decode(path.read_bytes()) for path in own):
            student.propose(student.look(student.trunk(student.trunk.pixels(image))), image.size[::-1], 16)

    for count in (inputs.count(64), inputs.count(320, 3)):
        labels, store = inputs.sample(count, f"mining-{count}"), inputs.work / f"mining-store-{count}"
        workflows.import_dataset(labels, "photos", store=store)
        paths = sorted(labels.with_suffix("").iterdir())
        plain(paths[:2])
        own = seconds(partial(workflows.proposals, "photos", run, store=store))
        yield _overhead(
            f"`proposals` on {count} images", count / own, count / seconds(plain, paths), "images/s"
        )


def _overhead(stage: str, own: float, plain: float, unit: str) -> Row:
    path, detail = f"Beam and the store in {stage}", f"{own:,.3g} and {plain:,.3g} {unit}"
    return Row(path, "its model in a plain loop", 100 * (plain / own - 1), 5, "%", True, detail)


def _share_of_matrix_rate(model: torch.nn.Module, engine: str, crops_a_second: float) -> Iterator[Row]:
    """The products that `embed` does, against the best rate of one such product and nothing else."""
    if engine != "openvino-int8":
        return
    tower = model.visual
    tokens, width = tower.positional_embedding.shape
    # The last block computes one token.
    products = (tower.transformer.layers - 1) * tokens * (12 * width**2 + 2 * tokens * width)
    done = 2 * (products + (tokens - 1) * tower.conv1.weight.numel()) * crops_a_second
    best = _int8_operations(16 * tokens, width, 4 * width)
    detail = f"{done / 1e9:,.0f} and {best / 1e9:,.0f} GOP/s"
    yield Row(
        "`embed`'s matrix rate", "one 8-bit product, repeated", 100 * done / best, None, "%", detail=detail
    )


def _int8_operations(rows: int, inner: int, columns: int) -> float:
    from vild.models.engines.nodes import byte_weights, levels
    from vild.models.engines.openvino_runtime import Compiled, op, ov
    from vild.schemas.threads import ahead, cores

    random, given = np.random.default_rng(0), op.parameter([rows, inner], np.uint8)
    weights = byte_weights(random.integers(-127, 128, (columns, inner), np.int8), 0.01)
    product = op.matmul(levels(op.convert(given, "f32"), 0, 255), weights, False, True)
    compiled = Compiled(ov.Model([product], [given]), streams=cores()).model
    values = random.integers(0, 256, (rows, inner), np.uint8)

    def repeat(request: object) -> None:
        for _ in range(50):
            request.infer([values], share_inputs=True, share_outputs=True)

    requests = [compiled.create_infer_request() for _ in range(cores())]
    least = min(seconds(lambda: list(ahead(repeat, requests, cores()))) for _ in range(4))
    return 2 * rows * inner * columns * 50 * cores() / least
