import pytest
from support import device, relu_test


def collected(project, *arguments):
    _, recorder = project.inline_genitems(*arguments)
    items = recorder.getcall("pytest_collection_finish").session.items
    return [item.name.removeprefix("test[").removesuffix("]") for item in items]


@pytest.mark.parametrize(
    ("declare", "places"),
    [
        ("TargetType.X86", ["x86-fp32-nchw-t1"]),
        ("TargetType.X86, PrecisionType.Any, DataLayoutType.Any, None", ["x86-fp32-nchw-t1"]),
        (
            "[TargetType.X86, TargetType.ARM], PrecisionType.FP16, thread=[1, 4, 4]",
            ["x86-fp16-nchw-t1", "x86-fp16-nchw-t4", "arm-fp16-nchw-t1", "arm-fp16-nchw-t4"],
        ),
        (
            "places=[Place(TargetType.OpenCL, PrecisionType.FP16, DataLayoutType.ImageFolder), "
            "Place(TargetType.Host), Place(TargetType.OpenCL, PrecisionType.Any)]",
            ["opencl-fp16-imagefolder-t1", "opencl-fp32-nchw-t1"],
        ),
        (
            "TargetType.ARM, thread=2); self.enable_testing_on_place(TargetType.Host",
            ["arm-fp32-nchw-t2", "host-fp32-nchw-t1"],
        ),
    ],
)
def test_each_declared_place_is_one_item(project, declare, places):
    project.makepyfile(relu_test(f"self.enable_testing_on_place({declare})"))
    assert collected(project) == places


@pytest.mark.parametrize(
    ("patterns", "places"),
    [
        ([], ["arm", "arm.mine", "x86"]),
        (["arm"], ["arm", "arm.mine"]),
        (["ARM.sve256"], ["arm.sve256"]),
        (["arm.a5*", "x86"], ["arm.a53", "x86"]),
        (["*-fp32-*"], ["arm", "arm.mine", "x86"]),
    ],
)
def test_a_disabled_variant_runs_only_when_it_is_named(project, patterns, places):
    project.makefile(".toml", places="[arm.mine]\ntimeout = 5")
    project.makepyfile(relu_test("self.enable_testing_on_place([TargetType.ARM, TargetType.X86])"))
    selected = collected(project, *(f"--place={pattern}" for pattern in patterns))
    assert selected == [f"{name}-fp32-nchw-t1" for name in places]


def test_devices_are_the_configured_ones_unless_the_test_names_some(project):
    project.makefile(".toml", places=device("a") + device("b"))
    project.makepyfile(test_all=relu_test())
    named = "self.enable_testing_on_place(TargetType.NNAdapter); "
    named += 'self.enable_devices_on_nnadapter(["b", "c"])'
    project.makepyfile(test_named=relu_test(named))
    assert [place.partition("-")[0][-1] for place in collected(project)] == ["a", "b", "b", "c"]


def test_predictor_configs_declare_places_when_init_does_not(project):
    more = """
    def sample_predictor_configs(self):
        config = CxxConfig()
        config.set_valid_places({Place(TargetType.X86), Place(TargetType.Host)})
        config.set_threads(2)
        yield config, ["Relu"], (1e-5, 1e-5)
"""
    project.makepyfile(relu_test("pass", more=more))
    assert collected(project) == ["host-fp32-nchw-t2", "x86-fp32-nchw-t2"]


def test_shards_share_out_every_item_once(project):
    declare = "self.enable_testing_on_place(list(TargetType), list(PrecisionType), thread=[1, 4])"
    project.makepyfile(relu_test(declare))
    shards = [collected(project, f"--scan-shard={index}/4") for index in range(1, 5)]
    assert all(shards)
    assert sorted(place for shard in shards for place in shard) == sorted(collected(project))


def test_smoke_keeps_the_first_precision_of_each_target(project):
    declare = "self.enable_testing_on_place([TargetType.X86, TargetType.ARM], list(PrecisionType))"
    project.makepyfile(relu_test(declare))
    places = collected(project, "--scan-profile=smoke")
    assert {"x86-fp16-nchw-t1", "arm-fp16-nchw-t1"} <= set(places)
    assert len(places) < 6


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        ("pass", "*TestRelu: It declares no place*"),
        (
            "self.enable_testing_on_place(TargetType.X86, thread=0)",
            "*TestRelu: thread must be*not 0*",
        ),
        ("self.enable_testing_on_place('x68')", "*TestRelu*Did you mean 'x86'?"),
    ],
)
def test_a_wrong_declaration_gets_one_message(project, declare, message):
    project.makepyfile(relu_test(declare))
    result = project.runpytest_inprocess()
    result.stdout.fnmatch_lines([message])
    result.stdout.no_fnmatch_line("*autoscan/*.py:*")
    assert result.ret != 0


@pytest.mark.parametrize(
    ("arguments", "places", "message"),
    [
        (["--place=opncl"], "", "*--place opncl selects nothing. Did you mean 'opencl'?"),
        (["--place=x86-fp23-nchw-t1"], "", "*Did you mean 'x86-fp32-nchw-t1'?"),
        ([], 'known_issues = "absent.toml"', "*Cannot read *absent.toml*"),
        (["--place=x86", "--place=arm"], "", "*--place arm selects nothing*"),
        (
            [],
            "[x86]\ntimout = 3",
            "*places.toml: [[]x86] has no key 'timout'. Did you mean 'timeout'?",
        ),
    ],
)
def test_a_typo_is_a_usage_error(project, arguments, places, message):
    project.makefile(".toml", places=places)
    project.makepyfile(relu_test("self.enable_testing_on_place(TargetType.X86)"))
    result = project.runpytest_inprocess(*arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])


def test_an_unrelated_run_imports_nothing_heavy_and_writes_nothing(project):
    project.makepyfile(
        """
        import sys
        def test_light():
            assert "autoscan.plugin" in sys.modules
            assert not {"numpy", "onnx", "autoscan.places"} & set(sys.modules)
        """
    )
    project.runpytest_subprocess("-p", "no:hypothesispytest").assert_outcomes(passed=1)
    assert not (project.path / "autoscan-out").exists()
