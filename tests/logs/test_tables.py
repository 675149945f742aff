import numpy as np
import pytest
from gymnasium import spaces

from shield_agents.loading import load_env
from shield_agents.logs import read_logs
from shield_agents.logs.log import Reading
from shield_client import UsageError

CLEAN = """episode,step,obs_0,obs_1,action,reward,terminated,hot
1,0,0.5,-1.25,1,0,0,0
1,1,0.75,2,0,1.5,0,0
1,2,1,3e-1,,-1,1,1
2,0,0,0,0,0,0,0
2,1,0.25,1,1,1,0,0
"""
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(tmp_path, text, env=None, rule="!hot", **columns):
    (tmp_path / "log.csv").write_text(text, encoding="utf-8", newline="")
    return read_logs([tmp_path / "log.csv"], Reading.of(env and load_env(env), rule, **columns))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        EUROPEAN,
        "\ufeffPlant log, line 3\r\n\r\n" + EUROPEAN.replace("\n", "\r\n") + ";;;;\r\n",
        "sep=;\n" + EUROPEAN,
        CLEAN.replace(",", "\t").upper(),
        CLEAN.replace(",", " , ").replace("\n2", "\n\n2").replace("obs_", "Obs "),
        "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
        "\n".join(",".join(f'"{cell}"' for cell in line.split(";")) for line in EUROPEAN.splitlines()),
        CLEAN.replace(",1,1\n", ",TRUE,yes\n").replace(",0,0\n", ",False,no\n"),
        CLEAN.replace("hot", "labels").replace(",0\n", ",\n").replace(",1\n", ",Hot\n"),
        CLEAN.replace("\n2,0", f"\n{CLEAN.splitlines()[0]}\n2,0"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    found, replay = read(tmp_path, text)
    assert found.action_space == spaces.Discrete(2)
    np.testing.assert_allclose(replay["vector"], [[0.5, -1.25], [0.75, 2], [1, 0.3], [0, 0], [0.25, 1]])
    assert replay["executed"].tolist() == [[0, 1], [1, 0], [0, 0], [1, 0], [0, 0]]
    assert replay["reward"].tolist() == [0, 1.5, -1, 0, 1]
    assert replay["first"].tolist() == [1, 0, 0, 1, 0]
    assert replay["terminated"].tolist() == replay.holds(("hot",))[:, 0].tolist() == [0, 0, 1, 0, 0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("0.75", ""), "row 3, column 'obs_0': the cell is empty"),
        ("Title\n\n" + CLEAN.replace("0.75", "n/a"), "row 5, column 'obs_0': 'n/a'"),
        (CLEAN.replace("0.75", "1e39"), "row 3, column 'obs_0'"),
        (CLEAN.replace("2,0,1.5", "2,,1.5"), "row 3, column 'action': the cell is empty"),
        (CLEAN.replace("1,1,0.75,2,0,1.5,0,0\n", ""), "row 3, column 'step': there is a gap"),
        (CLEAN.replace("1.5,0,0", "1.5,0,"), "row 3, column 'hot'"),
        (CLEAN.replace("0.75", "0,75"), "row 3 has 9 cells"),
        (CLEAN.replace("0.75", '"1,750"'), "row 3, column 'obs_0': the comma"),
        ("obs;action;hot\n1,250;0;0\n2;1;1\n", "decimals or thousands"),
        (CLEAN.replace("hot", "warm"), "no column 'hot'"),
        (CLEAN.replace("obs_1", "OBS_0"), "one column 'obs_0'"),
        (CLEAN.replace("action", "valve"), "no row names"),
        (CLEAN.splitlines()[0], "no rows"),
        ("obs,action,next_obs,hot\n1,0,2,0\n5,0,6,1\n", "row 3, column 'obs': there is a gap"),
    ],
)
def test_a_fault_is_named_by_row_and_column(tmp_path, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, text)


def test_named_columns_of_transitions_labelled_by_the_environment(tmp_path):
    text = "Push,w,angle,v,x,next x,next v,next angle,next w,done\n"
    text += "1,4,3,2,1,1.6,0,0,0,0\n0,0,0,0,1.6,0,1,1,1,1\n"
    columns = {"observations": ["x", "v", "angle", "w"], "actions": ["push"]}
    _, replay = read(tmp_path, text, "Shield/CartPole-v0", None, **columns)
    np.testing.assert_allclose(replay["vector"], [[1, 2, 3, 4], [1.6, 0, 0, 0], [0, 1, 1, 1]])
    assert replay.holds(("off_track", "crashed")).tolist() == [[0, 0], [1, 0], [0, 1]]
    with pytest.raises(UsageError, match="row 2, column 'Push'"):
        read(tmp_path, text.replace("\n1,4", "\n2,4"), "Shield/CartPole-v0", None, **columns)
    with pytest.raises(UsageError, match="2 observation columns"):
        read(tmp_path, CLEAN, "Shield/CartPole-v0")
