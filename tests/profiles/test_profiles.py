import shlex

import pytest

from tests.support.replies import said

STARTERS = ["default", "backend", "frontend", "researcher", "reviewer", "writer"]


def roster(triago):
    return {profile["name"]: profile for profile in triago("profile", "list", "--json").json}


@pytest.mark.parametrize("empty_folder", [False, True])
@pytest.mark.parametrize("words", [["init"], ["create", "x"], ["config", "set", "kanban.max_plan_tasks", "5"]])
def test_a_new_home_gets_described_starters(triago, home, words, empty_folder):
    if empty_folder:
        home.mkdir()
    triago(*words)
    assert list(roster(triago)) == STARTERS
    assert all(profile["description"] for profile in roster(triago).values())


def test_an_existing_home_gains_profiles_only_when_asked(triago, home):
    home.mkdir()
    (home / "SOUL.md").write_text("Mine.")
    triago("init")
    assert list(roster(triago)) == ["default"]
    triago("init", "--starters")
    assert list(roster(triago)) == STARTERS


def test_init_gives_default_a_program_in_a_home_with_only_our_settings(triago, home):
    home.mkdir()
    (home / "config.yaml").write_text("kanban: {max_spawn: 2}")
    triago("create", "Earlier")
    for field, value in ("command", "sh /x.sh"), ("agent", "claude"):
        assert "left as it is" not in triago("init", f"--{field}", value).err
        assert roster(triago)["default"][field] == value


@pytest.mark.parametrize(
    ("file", "text"), [("SOUL.md", "Mine."), ("config.yaml", "toolsets: [web]"), ("profile.yaml", "description: Mine")]
)
def test_init_says_how_to_change_a_default_that_it_leaves(triago, home, file, text):
    home.mkdir()
    (home / file).write_text(text)
    told = triago("init", "--command", "sh /x.sh").err
    assert not roster(triago)["default"]["command"]
    triago(*shlex.split(told.partition("To change it too: triago ")[2]))
    assert roster(triago)["default"]["command"] == "sh /x.sh"
    assert not triago("init", "--command", "sh /x.sh").err


def test_an_untouched_starter_gives_way_once(triago):
    triago("profile", "create", "Backend", "--description", "Mine")
    assert "already exists" in triago("profile", "create", "backend", status=1).err
    assert triago("profile", "describe", "backend").out == "Mine\n"


@pytest.mark.parametrize("name", ["../up", "a b", "", "default", "root", "x" * 65])
def test_bad_names(triago, home, name):
    triago("profile", "create", name, status=1)
    triago("profile", "delete", name, status=1)
    assert not home.exists()


def test_delete_keeps_the_folder_and_names_open_tasks(triago, team):
    (team / "profiles/writer/MEMORY.md").write_text("precious")
    (team / "active_profile").write_text("writer\n")
    task_id = triago.create("x", "--assignee", "writer")
    assert task_id in triago("profile", "delete", "writer").err
    assert "writer" not in roster(triago)
    assert [path.read_text() for path in team.rglob("MEMORY.md")] == ["precious"]
    assert not (team / "active_profile").exists()


def test_a_description_is_written_among_the_users_own_lines(triago, team):
    path = team / "profiles/writer/profile.yaml"
    path.write_text("# Mine\ndescription: Old  # why\ncolour: red\n")
    triago("profile", "describe", "writer", "--text", "no")
    assert path.read_text() == '# Mine\ndescription: "no" # why\ncolour: red\ndescription_auto: false\n'


def test_auto_reads_skills_soul_and_model(triago, model, team, tmp_path):
    triago("profile", "create", "dba")
    folder = team / "profiles/dba"
    skills = {
        "data/tuning": "\ufeff---\r\nname: pg-tuning\r\ndescription: >\r\n  Reads EXPLAIN\r\n  plans\r\n---\r\nProse",
        "loose": "---\ndescription: Use when: migrating\n---\n",
        "bare": "No front matter",
        ".archive/old": "---\nname: retired\n---\n",
    }
    for name, text in skills.items():
        (folder / "skills" / name).mkdir(parents=True)
        (folder / "skills" / name / "SKILL.md").write_bytes(text.encode())
    (folder / "skills/data/loop").symlink_to(folder / "skills")
    (folder / "SOUL.md").write_text("You guard {{ the }} data.")
    (folder / "config.yaml").write_text("model: {provider: custom, default: sql-coder, api_key: profile-secret}")
    model.says({"description": "Tunes PostgreSQL."})
    triago("profile", "describe", "dba", "--auto")
    for expected in ("pg-tuning: Reads EXPLAIN plans", "loose: Use when: migrating", "bare", "{{ the }}", "sql-coder"):
        assert model.last_turn.count(expected) == 1
    assert not any(word in model.last_turn for word in ("retired", "Prose", "profile-secret"))
    described = roster(triago)["dba"]
    assert (described["description"], described["description_auto"]) == ("Tunes PostgreSQL.", True)
    assert [(call["profile"], call["outcome"]) for call in triago("calls", "--json").json] == [("dba", "ok")]


def test_auto_replaces_the_users_words_only_when_told(triago, model):
    model.says({"description": "Automatic."})
    assert "--overwrite" in triago("profile", "describe", "writer", "--auto", status=1).err
    assert [line["profile"] for line in triago("profile", "describe", "--auto", "--all", "--json").lines] == ["default"]
    assert len(model.requests) == 1
    triago("profile", "describe", "--auto", "--all", "--overwrite")
    assert {profile["description"] for profile in roster(triago).values()} == {"Automatic."}


def test_an_edit_during_the_call_is_kept(triago, model, team):
    path = team / "profiles/writer/profile.yaml"
    model.says(lambda _: path.write_text("description: Edited\n") and {"description": "Automatic."})
    triago("profile", "describe", "writer", "--auto", "--overwrite", status=1)
    assert path.read_text() == "description: Edited\n"


@pytest.mark.parametrize(
    "reply", [{"description": " "}, {"description": "x" * 501}, "Sorry.", said(None, refusal="No")]
)
def test_a_bad_reply_leaves_the_profile(triago, model, reply):
    model.says(reply)
    before = roster(triago)
    triago("profile", "describe", "writer", "--auto", "--overwrite", status=1)
    assert roster(triago) == before


@pytest.mark.parametrize(("text", "routable"), [("description: [", True), ("routable: no\ndescription: [", False)])
def test_a_broken_profile_file_is_reported_and_never_overwritten(triago, model, team, text, routable):
    path = team / "profiles/reviewer/profile.yaml"
    path.write_text(text)
    assert "not valid YAML" in triago("profile", "describe", "reviewer", "--text", "x", status=1).err
    triago("profile", "describe", "reviewer", "--auto", status=1)
    triago("decompose", triago.card())
    assert (path.read_text(), len(model.requests)) == (text, 1)
    assert ("- reviewer" in model.last_turn) == routable


def test_an_automatic_description_edited_by_hand_is_the_users_own(triago, home):
    triago("config", "set", "model", "ollama:m")
    path = home / "profiles/writer/profile.yaml"
    path.write_text(edited := path.read_text().replace("Writes for people", "Writes my way"))
    triago("profile", "create", "writer", status=1)
    assert "--overwrite" in triago("profile", "describe", "writer", "--auto", status=1).err
    assert path.read_text() == edited
