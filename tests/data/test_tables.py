"""A table is read as its maker meant, or refused with the key that settles it."""

import pytest

from datasets_on_disk import check, put

MULTILABEL = "task=multilabel"
IMAGES = dict.fromkeys(f"d/{number}.png" for number in range(4))


def table(header, *rows):
    lines = [f"{number}.png,{row}" for number, row in enumerate(rows)]
    return IMAGES | {"d/t.csv": "\n".join([header, *lines])}


@pytest.mark.parametrize(
    ("column", "values", "scored"),
    [
        ("is_valid", ["False", "False", "True", "True"], 2),
        ("split", ["train", "train", "val", "test"], 1),
        ("Set", ["TRAIN", "training", "Validation", "dev"], 2),
        ("is_training_img", [1, 1, 0, 0], 2),
    ],
)
def test_a_split_column_is_followed_and_is_no_class(project, column, values, scored):
    rows = [f"{'ab'[number % 2]},{value}" for number, value in enumerate(values)]
    put(project, table(f"path,label,{column}", *rows))
    said = check(project, "d/t.csv")
    assert said.classes == {"a": 1, "b": 1}
    assert said.report["val"]["samples"] == scored
    assert check(project, "d/t.csv", "data.split_column=none").classes == {"a": 2, "b": 2}


def test_a_split_flag_among_columns_of_classes_is_no_class(project):
    put(project, table("path,cat,dog,is_valid", "1,0,0", "1,1,0", "0,1,1", "1,0,1"))
    assert check(project, "d/t.csv", MULTILABEL).classes == {"cat": 2, "dog": 1}


def test_ids_with_a_column_for_each_diagnosis_as_in_isic(project):
    put(project, dict.fromkeys(f"d/input/ISIC_{number}.jpg" for number in range(3)))
    rows = ["image,MEL,NV,BCC", "ISIC_0,1.0,0.0,0.0", "ISIC_1,0.0,1.0,0.0", "ISIC_2,0.0,1.0,0.0"]
    put(project, {"d/truth.csv": "\r\n".join(rows)})
    assert check(project, "d/truth.csv").classes == {"MEL": 1, "NV": 2}


def test_findings_beside_other_columns_with_blanks_and_doubts_as_in_chexpert(project):
    header = "Path,Sex,Age,Edema,Lung Opacity"
    put(project, table(header, "F,68,1.0,", "M,87,-1.0,1.0", "F,1,,0.0", "M,0,0.0,1.0"))
    assert "data.label_column" in check(project, "d/t.csv", MULTILABEL, code=2).stderr
    words = ["d/t.csv", MULTILABEL, "data.label_column=[Edema, Lung Opacity]"]
    assert "data.uncertain_label" in check(project, *words, code=2).stderr
    for value in (0, 1):
        found = check(project, *words, f"data.uncertain_label={value}").classes
        assert found == {"Edema": 1 + value, "Lung Opacity": 2}


def test_spaces_cut_a_label_only_if_the_key_says_so(project):
    put(project, table("path,labels", "traffic light", "stop sign", "car", "car"))
    words = ["d/t.csv", MULTILABEL]
    assert "data.label_separator" in check(project, *words, code=2).stderr
    assert len(check(project, *words, "data.label_separator=' '").classes) == 5
    put(project, table("path,labels", "traffic light", "stop sign;car", "car", "car"))
    assert check(project, *words).classes == {"car": 3, "stop sign": 1, "traffic light": 1}


def test_an_address_in_a_table_is_refused_without_its_password(project):
    put(project, {"t.csv": "path,label\nhttps://me:hunter2@host/a.png,x\n"})
    assert '"https://host/a.png" is an address' in check(project, "t.csv", code=2).stderr


def test_one_layout_serves_both_tables_and_is_saved(project):
    put(project, table("file,tags", "a;b", "a", "b", "sea lion;a"))
    put(project, {"d/x.png": None, "d/v.csv": "file,tags\nx.png,sea lion\n"})
    words = [MULTILABEL, "data.train=d/t.csv", "data.val=d/v.csv", "train.label_smoothing=0"]
    run = project.train("run", *words, "train.global_batch=2")
    assert "table: " in run.stdout
    assert run.manifest()["classes"] == ["a", "b", "sea lion"]
    wanted = {"delimiter": ",", "image_column": "file", "label_column": "tags"}
    assert (wanted | {"label_separator": ";"}).items() <= run.manifest()["config"]["data"].items()
