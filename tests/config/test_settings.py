from pathlib import Path

import pydantic
import pytest

from coldchain import Recipe, UsageError
from coldchain.config.settings import load_settings


def settings_from(text, path="coldchain.toml"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")
    return load_settings(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('stroe = "x"', "no key 'stroe'. Did you mean 'store'?"),
        ('[models.a]\nsampels = "x"', "models.a: there is no key 'sampels'. Did you mean 'samples'?"),
        ('[models.a]\ntargets = ["grafdef"]', "Did you mean 'graphdef'?"),
        ('[models.a]\npins = ["flag:0"]', "is not TENSOR=VALUE"),
        ('[models.a]\ntag = "a"\ntags = ["b"]', "tags is given twice"),
        ("time_limit_seconds = -1", "greater than 0"),
        ('store = ""', "store is empty"),
        ('[models.a]\nsamples = ""', "models.a: samples is empty"),
        ("[models.a.policy.aliases.b]\naproval = true", "Did you mean 'approval'?"),
        ('[models.a.policy.aliases.b]\nfollow = "champion."', "is not an alias"),
        ("[models.a.policy.aliases.b]\nmetrics.loss = {}", "give at least one"),
        ('[models.a.policy.aliases.b]\nrequires_alias = "b"', "no export could ever hold"),
        ("store = ", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(UsageError) as error:
        settings_from(text)
    assert message in str(error.value)


def test_a_named_file_must_exist():
    with pytest.raises(UsageError, match="Cannot read"):
        load_settings("absent.toml")


def test_the_environment_wins_and_paths_start_at_the_file(monkeypatch):
    text = '\ufefftracking_uri = "a"\r\nstore = "kept"\r\n[models.m]\r\nsamples = "é x.npz"'
    settings = settings_from(text, "conf/c.toml")
    assert (settings.tracking_uri, settings.store) == ("a", str(Path("conf/kept").resolve()))
    assert settings.recipe("m").samples == Path("conf/é x.npz").resolve()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "b")
    monkeypatch.setenv("COLDCHAIN_STORE", "s3://b/p")
    settings = load_settings("conf/c.toml")
    assert (settings.tracking_uri, settings.store) == ("b", "s3://b/p")


def test_keys_may_be_spelt_like_flags_and_flags_replace_keys():
    settings = settings_from('[models.m]\ninput = ["x=in:0", "b:1"]\npin = {"flag:0" = false}\nno-optimize = true')
    expected = Recipe(inputs={"x": "in:0", "b_1": "b:1"}, pins={"flag:0": "false"}, optimize=False)
    assert settings.recipe("m").record() == expected.record()
    merged = settings.recipe("m", Recipe(inputs=["y:0"]))
    assert (merged.inputs, merged.optimize) == ({"y": "y:0"}, False)


def test_a_file_saved_another_way_is_the_same_recipe_and_policy(monkeypatch):
    text = '[models."modèle 1"]\nsamples = "é x.npz"\n[models."modèle 1".policy.aliases.production]\napproval = true\n'
    clean = settings_from(text).watch("modèle 1")
    assert clean.policy.gates("production").approval
    for saved in ("\ufeff" + text, text.replace("\n", "\r\n"), text.strip(), text.replace("\n", " \t\n\n  ")):
        assert settings_from(saved, "elsewhere/c.toml").watch("modèle 1") == clean
    monkeypatch.setenv("COLDCHAIN_CONFIG", "elsewhere/c.toml")
    Path("elsewhere/c.toml").write_text(text, encoding="utf-16")
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        load_settings()


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ({"batch_size": 0}, "greater_than_equal"),
        ({"targets": ["grafdef"]}, "value_error"),
        ({"sampels": "x"}, "value_error"),
        ({"samples": 3}, "path_type"),
        ({"graft_params": {"a": {1}}}, "invalid-json-value"),
    ],
)
def test_a_wrong_recipe_is_a_usage_error_and_pydantics(keys, kind):
    with pytest.raises(pydantic.ValidationError) as plain:
        pydantic.BaseModel.__init__(Recipe.__new__(Recipe), **keys)
    for caught in (UsageError, pydantic.ValidationError, ValueError):
        with pytest.raises(caught) as error:
            Recipe(**keys)
        assert [item["type"] for item in error.value.errors()] == [kind]
        assert (str(error.value), error.value.json(), error.value.exit_status) == (
            str(plain.value),
            plain.value.json(),
            2,
        )
