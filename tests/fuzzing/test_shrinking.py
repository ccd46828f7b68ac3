import onnx
from support import device

from autoscan import Place
from autoscan.fuzzing.hunting import do_job
from autoscan.fuzzing.jobs import Job, Setup, Source
from autoscan.fuzzing.topics import Topic
from autoscan.fuzzing.traits import hazards_of


def hazards(finding):
    return hazards_of(onnx.ModelProto.FromString(finding.specimen.model), finding.specimen.inputs)


def test_shrinking_brings_in_nothing_that_may_have_a_bug_of_its_own(engine_with, tmp_path):
    engine = engine_with(device("loud", "exception", min_size=0))
    setup = Setup(engine.config, tmp_path)
    source = Source(Topic("operator", "Gemm"), Place.parse("nnadapter.loud-fp32-nchw-t1"))
    for batch in range(6):
        found = do_job(engine, setup, Job(source, 300, batch=batch, programs=4)).finding
        job = Job(source, 300, specimen=found.specimen, shrink_seconds=20)
        assert hazards(do_job(engine, setup, job).finding) <= hazards(found)
