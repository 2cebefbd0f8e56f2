import json
import shutil

import pytest

import balgap as api
from helpers import (
    create_noise_image,
    create_smoke_plan,
    format_set_arguments,
    get_computed_stages,
    hash_weights,
    open_mlflow_client,
    write_file,
)

MAIN_JOB = ["--fg", "munit", "--bg", "gray", "--da", "swda"]


def read_detections(output_directory):
    detections = json.loads((output_directory / "detections.json").read_bytes())
    assert detections
    return detections


def get_stage_names(result):
    return {stage["name"] for stage in result["stages"]}


def test_main_job_is_recorded_in_mlflow(balgap, smoke_arguments):
    result = balgap.json("run", *smoke_arguments, *MAIN_JOB)
    client = open_mlflow_client()
    run = client.get_run(result["run_id"])
    assert (run.info.status, run.info.run_name) == ("FINISHED", "demo: munit gray swda")
    assert "synthetic" in result["notes"][0]
    for key in ("map50", "map", "h_fg", "h_bg", "h_gap", "seconds"):
        assert run.data.metrics[key] == result[key]
    assert {"fg": "munit", "bg": "gray", "da": "swda", "fg.munit.steps": "4"}.items() <= run.data.params.items()
    assert run.data.tags["plugin.fg.munit"].startswith("balgap 0.")
    assert len(client.get_metric_history(result["run_id"], "train/swda_local")) == 12
    artifact_paths = {artifact.path for artifact in client.list_artifacts(result["run_id"], "pictures")}
    assert {f"pictures/{name}.jpg" for name in ("masks", "diversified", "scenes", "detections")} <= artifact_paths


@pytest.mark.slow
def test_only_stages_downstream_of_a_change_are_recomputed(balgap, smoke_arguments, task, tmp_path):
    balgap("run", *smoke_arguments, *MAIN_JOB)
    task_copy = shutil.copytree(task, tmp_path / "moved")

    def get_recomputed_stages(*arguments, adapter="swda"):
        stack = ["--fg", "munit", "--bg", "gray", "--da", adapter]
        return get_computed_stages(balgap.json("run", "--task", task_copy, "--preset", "smoke", *stack, *arguments))

    scoring_stages = {"predict test", "score"}
    assert get_recomputed_stages() == set()
    stages = get_recomputed_stages(adapter="swda+selftrain")
    assert {"selftrain"} <= stages <= {"selftrain", "encode target", *scoring_stages}
    assert get_recomputed_stages(adapter="none") <= {"train", *scoring_stages}
    assert get_recomputed_stages(*format_set_arguments("detector.faster-rcnn.sides=[112]")) == {
        "encode test",
        *scoring_stages,
    }

    write_file(task_copy / "seeds" / "tin" / "0.jpg", create_noise_image(0, 280, 280))
    stages = get_recomputed_stages()
    assert {"cutouts", "fit munit", "paste", "train"} <= stages
    assert not {"backgrounds", "encode test"} & stages


@pytest.mark.slow
def test_full_cache_gives_same_weights_and_detections(balgap, smoke_arguments, tmp_path, monkeypatch):
    balgap("run", *smoke_arguments, "--out", tmp_path / "cached")
    monkeypatch.setenv("BALGAP_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("BALGAP_CACHE_GB", "0.001")
    result = balgap.json("run", *smoke_arguments, "--out", tmp_path / "uncached")
    assert any("cache is full" in note for note in result["notes"])
    assert hash_weights(tmp_path / "uncached") == hash_weights(tmp_path / "cached")
    assert read_detections(tmp_path / "uncached") == read_detections(tmp_path / "cached")


def test_model_loads_after_cache_is_pruned(balgap, task, isolated_home):
    result = balgap.json("run", "--seeds", task / "seeds", "--preset", "smoke", "--detector", "lda")
    assert balgap.json("cache", "info")["bytes"] > 0
    assert balgap.json("cache", "prune") == {"bytes": 0}
    assert balgap.json("cache", "info")["bytes"] == 0
    assert api.load(result["run_id"]).classes == ("box", "carton", "jar", "tin", "tube")


@pytest.mark.slow
def test_python_api_matches_command_on_a_separate_cache(balgap, smoke_arguments, task, tmp_path, monkeypatch):
    arguments = ["--detector", "lda", "--bg", "gray", "--seed", 3, *format_set_arguments("scenes.count=10")]
    command_result = balgap.json("run", *smoke_arguments, *arguments, "--out", tmp_path / "command")
    monkeypatch.setenv("BALGAP_HOME", str(tmp_path / "home"))
    flags = {"task": task, "preset": "smoke", "detector": "lda", "bg": "gray", "seed": 3, "set": {"scenes.count": 10}}
    api_result = api.run(**flags, out=tmp_path / "api", progress=False)

    assert get_computed_stages(api_result) == get_stage_names(command_result)
    assert [stage["key"] for stage in api_result["stages"]] == [stage["key"] for stage in command_result["stages"]]
    assert api_result["per_class"] == command_result["per_class"]
    assert read_detections(tmp_path / "api") == read_detections(tmp_path / "command")


@pytest.mark.slow
def test_run_with_only_seed_images_reports_no_accuracy(balgap, task, tmp_path):
    class_name = "Café [青], =1"
    shutil.copytree(task / "seeds" / "tin", tmp_path / "seeds" / class_name, ignore=shutil.ignore_patterns("masks"))
    result = balgap.json("run", "--seeds", tmp_path / "seeds", "--preset", "smoke")
    assert "map50" not in result
    assert any("unmeasured" in note for note in result["notes"])
    assert api.load(result["run_id"]).classes == (class_name,)


@pytest.mark.slow
def test_loaded_gan_is_not_fitted(balgap, smoke_arguments, tmp_path):
    arguments = ["run", *smoke_arguments, "--detector", "lda"]
    balgap(*arguments, "--fg", "cyclegan+relight", "--bg", "blur+gray", "--out", tmp_path)
    load_option = format_set_arguments(f"fg.cyclegan.load={tmp_path / 'diversifiers' / 'cyclegan.safetensors'}")
    stage_names = get_stage_names(balgap.json(*arguments, "--fg", "cyclegan", *load_option))
    assert "diversify" in stage_names
    assert "fit cyclegan" not in stage_names


@pytest.mark.parametrize(("options", "expects_pasting"), [([], True), (["real.share=1"], False)])
def test_real_images_are_mixed_with_scenes_or_used_alone(balgap, smoke_arguments, task, options, expects_pasting):
    result = balgap.json("run", *smoke_arguments, "--real", task / "target", *format_set_arguments(*options))
    assert "real views" in get_stage_names(result)
    assert ("paste" in get_stage_names(result)) == expects_pasting
    assert open_mlflow_client().get_run(result["run_id"]).data.tags["balgap.saw"] == "real labels"


@pytest.mark.parametrize(
    ("options", "expected_weight"), [({}, 0.08), ({"real.fraction": 0.01}, 0.01), ({"real.share": 0.5}, 0.5)]
)
def test_real_sampling_weight_defaults_to_one_percent_per_image(task, options, expected_weight):
    plan = create_smoke_plan(task=task, real=task / "target", set=options)
    sampling_weights = {source.name: source.sampling_weight for source in plan.model.sources}
    assert sampling_weights == pytest.approx({"scenes": 1 - expected_weight, "real": expected_weight})


@pytest.mark.slow
def test_white_backgrounds_increase_background_gap(balgap, smoke_arguments):
    arguments = ["gap", *smoke_arguments, *format_set_arguments("gap.patches=2000", "gap.epochs=4"), "--repeats", 2]
    baseline = balgap.json(*arguments, "--bg", "none")
    white = balgap.json(*arguments, "--bg", "white")
    assert {"h_fg_sd", "h_bg_sd", "h_object", "advice"} <= baseline.keys()
    assert white["h_bg"] > baseline["h_bg"] + 0.3
