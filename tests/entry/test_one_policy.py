"""A run ends by choosing one policy, and everything that it gives out means that one."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_lite import Callback, load_policy, serial_pipeline
from ding_lite.cli.main import main
from ding_lite.entry import eval as evaluate
from ding_lite.entry import parallel_pipeline
from ding_lite.utils.errors import CheckpointError, ConfigError
from tests.running import ROOT, checkpoint, config, metrics, result

pytestmark = pytest.mark.usefixtures("with_the_full_choice")
BEST, LAST = "ckpt/ckpt_best.pth.tar", "ckpt/ckpt_last.pth.tar"


class Dial(gymnasium.Env):
    """One step, which pays the action and wears by its square. With a lucky seed, action 0 pays 10 more."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(4)

    def __init__(self, noise=0.1, lucky_seeds=()):
        self.noise, self.lucky_seeds = noise, lucky_seeds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_lucky = seed in self.lucky_seeds
        return np.ones(1, np.float32), {}

    def step(self, action):
        reward = action + self.noise * self.np_random.normal() + 10 * (self.is_lucky and action == 0)
        return np.ones(1, np.float32), reward, True, False, {"episode_info": {"wear": action**2}}

    @classmethod
    def after_run(cls, cfg, policy, run_dir):
        (run_dir / "given.txt").write_text(str(policy.predict([1.0])))


class Turns(Callback):
    """After its nth gradient step the policy takes the nth of `actions`."""

    def __init__(self, actions):
        self.actions = actions

    def after_update(self, run, metrics):
        bias = next(each for each in run.policy._policy.parameters() if each.shape == (4,))
        with torch.no_grad():
            bias.copy_(100 * torch.eye(4)[self.actions[run.train_iter - 1]])


def run_with(actions, resume=False, cut_off_after=None, **sections):
    evaluator = dict(eval_freq=1, max_episode_steps=cut_off_after)
    policy = dict(compile=False, collect=dict(n_sample=8), eval=dict(evaluator=evaluator))
    cfg = config(Dial, "a2c", None, policy_keys=policy, max_train_iter=len(actions), **sections)
    return serial_pipeline(cfg, callbacks=[Turns(actions)], resume=resume), cfg


@pytest.mark.parametrize(
    ("actions", "name", "train_iter", "action"), [([1, 3, 0], BEST, 2, 3), ([1, 2, 3], LAST, 3, 3)]
)
def test_the_object_the_folder_the_hook_and_eval_all_mean_the_chosen_policy(actions, name, train_iter, action):
    policy, cfg = run_with(actions)
    chosen = result()["policy"]
    assert (chosen["checkpoint"], chosen["train_iter"], result()["train_iter"]) == (name, train_iter, 3)
    assert chosen["score"] == pytest.approx(action, abs=0.15) and 0.02 < chosen["margin"] < 0.15
    for each in policy, load_policy("run"), load_policy("run/ckpt"):
        assert (each.predict([1.0]), each.train_iter, each.checkpoint.name) == (action, train_iter, Path(name).name)
    assert Path("run/given.txt").read_text() == str(action)
    assert evaluate(cfg, load_path="run") == chosen["score"]
    assert evaluate(cfg, load_path=f"run/{LAST}") == result()["eval_value"] == pytest.approx(actions[-1], abs=0.3)
    assert load_policy(f"run/{LAST}").predict([1.0]) == actions[-1]


@pytest.mark.slow
@pytest.mark.usefixtures("with_forked_roles")
def test_a_parallel_run_chooses_as_well():
    class Waits(Turns):
        def after_update(self, run, metrics):
            self.actions[run.train_iter - 1] = 0 if self.has_scored_a_3 else 3
            super().after_update(run, metrics)
            if self.has_scored_a_3:
                run.stop()

        def after_evaluation(self, run, metrics):
            self.has_scored_a_3 = self.has_scored_a_3 or (
                metrics["eval/train_iter"] and metrics["eval/return_mean"] > 2
            )

    waits = Waits({})
    waits.has_scored_a_3 = False
    options = dict(compile=False, collect=dict(n_sample=8), eval=dict(evaluator=dict(eval_freq=1)))
    policy = parallel_pipeline(
        config(Dial, "a2c", 10**6, policy_keys=options, parallel=dict(collectors=1)), callbacks=[waits]
    )
    assert result()["policy"]["checkpoint"] == BEST and policy.predict([1.0]) == 3 and result()["eval_value"] < 1
    assert result()["policy"]["metrics"]["eval/episode_info/wear"] == 9


def test_a_best_that_was_only_lucky_on_trainings_episodes_loses_on_fresh_ones():
    run_with([0], exp_name="first")
    policy, _ = run_with([0, 2], env_keys=dict(lucky_seeds=checkpoint("first")["eval_seeds"]))
    assert result()["best_eval_value"] > 9 and result()["policy"]["checkpoint"] == LAST
    assert policy.predict([1.0]) == 2 and result()["policy"]["score"] == pytest.approx(2, abs=0.15)


def test_the_untrained_network_is_never_the_best_but_loaded_weights_may_be():
    run_with([3], exp_name="good")
    untrained = metrics("good")[0]["eval/episode_info/wear"]
    run_with([0, 0], evaluation=dict(best_by="episode_info/wear"))
    assert untrained > 0 and checkpoint(name="best")["clock"]["train_iter"] > 0
    assert result()["policy"]["metrics"]["eval/episode_info/wear"] == 0
    start = dict(learn=dict(learner=dict(hook=dict(load_ckpt_before_run="good"))), compile=False)
    cfg = config(Dial, "a2c", 8, exp_name="spoilt", policy_keys=start | dict(collect=dict(n_sample=8)))
    policy = serial_pipeline(cfg, callbacks=[Turns([0])])
    assert (policy.predict([1.0]), policy.train_iter, policy.result["policy"]["checkpoint"]) == (3, 0, BEST)


def test_a_run_that_learnt_nothing_has_no_policy():
    serial_pipeline(config(Dial, steps=20))
    assert result()["policy"] is None and "no policy" in result()["verdict"]
    assert not Path("run", BEST).exists() and not Path("run/given.txt").exists()
    with pytest.raises(CheckpointError, match="has no policy"):
        load_policy("run")


@pytest.mark.parametrize(("best_by", "action"), [("-eval/episode_info/wear", 1), ("episode_info/wear", 3)])
def test_best_by_chooses_by_another_figure(best_by, action):
    policy, _ = run_with([3, 1, 2], evaluation=dict(best_by=best_by))
    assert policy.predict([1.0]) == action and f"eval/episode_info/wear, and has {action**2}." in result()["verdict"]


def test_a_misspelt_best_by_is_refused_before_training():
    with pytest.raises(ConfigError, match="Did you mean eval/episode_info/wear"):
        run_with([1], evaluation=dict(best_by="eval/episode_info/waer"))
    assert not any(line["train_iter"] for line in metrics())


def test_resuming_goes_on_from_the_last_weights_and_chooses_anew():
    run_with([2, 0])
    assert result()["policy"]["checkpoint"] == BEST
    policy, _ = run_with([2, 0, 3], resume=True)
    assert (policy.predict([1.0]), policy.train_iter, result()["policy"]["checkpoint"]) == (3, 3, LAST)


class Fixed(Dial):
    """Each evaluation env plays one scenario, whatever its seed."""

    def __init__(self, bonus=0, bonuses=()):
        super().__init__(noise=0)
        self.bonus = bonus

    @classmethod
    def create_evaluator_env_cfg(cls, cfg):
        return [dict(cfg, bonus=bonus) for bonus in cfg.bonuses]

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + self.bonus, *rest


@pytest.mark.parametrize("episodes", [2, 3, 10])
def test_fixed_scenarios_are_never_called_fresh_and_count_once_each(episodes):
    policy, _ = run_with([3, 1], env_keys=dict(type=Fixed, bonuses=[0, 2], n_evaluator_episode=episodes))
    assert policy.predict([1.0]) == 3 and result()["policy"]["margin"] == pytest.approx(12.706, rel=0.001)
    assert "on the 2 scenarios" in result()["verdict"] and "fresh" not in result()["verdict"]


def test_a_single_scenario_gives_no_interval():
    policy, _ = run_with([3, 1], env_keys=dict(type=Fixed, bonuses=[1, 1]))
    assert policy.predict([1.0]) == 3 and (result()["policy"]["score"], result()["policy"]["margin"]) == (4, None)
    assert "the one scenario" in result()["verdict"]


def test_episodes_that_all_score_the_same_claim_no_interval():
    class Varied(Dial):
        def reset(self, **options):
            super().reset(**options)
            return self.np_random.random(1, np.float32), {}

    run_with([3], env_keys=dict(type=Varied, noise=0))
    assert result()["policy"]["margin"] is None and "3 in each of 12 fresh episodes" in result()["verdict"]


def run_for_2000_steps(**env_keys):
    policy = dict(compile=False, collect=dict(n_sample=2000), learn=dict(batch_size=2000))
    cfg = config(Dial, "a2c", 2000, policy_keys=policy, env_keys=dict(n_evaluator_episode=10, **env_keys))
    serial_pipeline(cfg, callbacks=[Turns([3])])
    return cfg


def test_short_episodes_are_scored_on_as_many_as_a_tenth_of_trainings_steps_allows():
    cfg = run_for_2000_steps(noise=3)  # ten episodes give a margin of about 2, and the lead is 1.5
    chosen = result()["policy"]
    assert chosen["episodes"] == 100 and "It beats random play" in result()["verdict"]  # 100 more steps are random
    assert evaluate(cfg, load_path="run") == chosen["score"]


def test_a_baselines_long_episodes_count_against_the_steps_for_a_score():
    class Maze(Dial):
        def reset(self, **options):
            self.steps, self.is_lost = 0, False
            return super().reset(**options)

        def step(self, action):
            obs, reward, *_ = super().step(action)
            self.steps, self.is_lost = self.steps + 1, self.is_lost or action != 3
            return obs, reward, not self.is_lost or self.steps == 50, False, {}

    run_for_2000_steps(type=Maze)
    assert result()["policy"]["episodes"] == 10 and result()["policy"]["metrics"]["eval/length_mean"] == 1


def test_a_best_that_is_ahead_but_not_clearly_plays_more_episodes():
    class Rare(Dial):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, float(action == 3 and self.np_random.random() < 0.25), *rest

    chosen = []
    for seed in range(8):
        policy, _ = run_with(
            [3, 0],
            exp_name=f"r{seed}",
            seed=seed,
            env_keys=dict(type=Rare, n_evaluator_episode=10, evaluator_env_num=10),
        )
        chosen.append(policy.predict([1.0]))
    assert chosen.count(3) >= 6  # of 8; ten episodes alone would find about 2


def test_weights_that_stall_do_not_win_by_the_figure_of_the_few_episodes_that_they_finish():
    class Stalls(Dial):
        def step(self, action):
            obs, reward, _, _, info = super().step(action)
            return obs, reward, action != 0 or self.is_easy, False, info

        def reset(self, **options):
            first = super().reset(**options)
            self.is_easy = self.np_random.random() < 0.3
            return first

    keys = dict(type=Stalls, n_evaluator_episode=10)
    policy, _ = run_with([2, 0], env_keys=keys, evaluation=dict(best_by="-episode_info/wear"), cut_off_after=3)
    assert metrics()[-1]["eval/episode_info/wear"] == 0 and policy.predict([1.0]) == 2


def test_an_earlier_releases_run_with_one_evaluation_episode_can_still_choose_its_best():
    run_with([3, 0], env_keys=dict(n_evaluator_episode=1))
    for name in BEST, LAST:
        content = torch.load(f"run/{name}", weights_only=True)
        torch.save(content | dict(format_version=2), f"run/{name}")
    assert run_with([3, 0], env_keys=dict(n_evaluator_episode=1), resume=True)[0].predict([1.0]) == 3


def test_the_verdict_and_compare_judge_by_the_figure_that_chose(capsys):
    run_with([2], evaluation=dict(best_by="-episode_info/wear", baselines=dict(gentle=lambda obs: 1)))
    assert "In return it beats the baseline gentle" in result()["verdict"]
    assert "In that it is worse than the baseline gentle, which has 1." in result()["verdict"]
    assert main(["-m", "compare", "run"]) == 0
    headings, row = capsys.readouterr().out.splitlines()[2:4]
    assert "eval/episode_info/wear" in headings and row.split()[-3] == "4"


def test_the_report_and_the_console_open_with_the_verdict_and_give_the_baselines_figures(with_reports, capsys):
    rules = dict(top=lambda obs: 3, same=lambda obs: 2, idle=lambda obs: 0, random=None)
    run_with([2, 0], log_level="info", evaluation=dict(baselines=rules))
    verdict, page, said = result()["verdict"], Path("run/report.html").read_text(), capsys.readouterr().out
    assert verdict in said and page.index("<h2>Verdict") == page.index("<h2>") < page.index("<h2>Findings")
    assert page.index("<h2>Findings") < page.index("<h2>Against the baselines") < page.index("<h2>Summary")
    for words in "a2c", "ckpt_best", "95% interval", "worse than the baseline top", "beats the baseline idle":
        assert words in verdict
    assert "cannot be told apart from the baseline same" in verdict
    assert ["episode_info/wear", "4", "9", "4", "0"] in [line.split() for line in said.splitlines()]


def test_compare_scores_each_runs_policy_and_shows_how_the_configs_differ(capsys):
    run_with([3, 0], exp_name="a/seed0", env_keys=dict(noise=0))
    run_with([1, 1], exp_name="a/seed1", seed=1, env_keys=dict(noise=0))
    run_with([2], exp_name="b", env_keys=dict(noise=0.0001))
    shutil.copytree("b", "b_unfinished")
    Path("b_unfinished/result.json").unlink()
    assert main(["-m", "compare", "a", "b", "b_unfinished"]) == 0
    said = capsys.readouterr().out
    rows = {line.split()[0]: line.split()[1:] for line in said.splitlines() if line}
    assert rows["a"][:2] == ["2", "2"] and rows["a"][-4:] == ["3", "(best),", "1", "(last)"]
    assert rows["b_unfinished"][0] == "0" and "have chosen no policy" in said
    assert rows["env.noise"] == ["0", "0.0001", "0.0001"] and rows["max_train_iter"] == ["2", "1", "1"]
    assert "seed" not in rows and "policy.type" not in rows


def test_after_collect_gets_the_returns_and_infos_of_its_own_round():
    seen = []

    class Noting(Turns):
        def after_collect(self, run, metrics):
            seen.append((metrics["collect/return_mean"], metrics["episode_info/wear"]))

    options = dict(compile=False, collect=dict(n_sample=8))
    serial_pipeline(config(Dial, "a2c", 24, env_keys=dict(noise=0), policy_keys=options), callbacks=[Noting([3, 1, 0])])
    assert seen[1:] == [(3, 9), (1, 1)]
    assert metrics()[-1]["collect/return_mean"] == pytest.approx(np.mean(seen, 0)[0])


def test_a_folder_of_an_earlier_release_means_its_best_unless_that_is_untrained():
    fixtures = ROOT / "tests/fixtures"
    assert load_policy(fixtures / "format_1").checkpoint.name == "ckpt_best.pth.tar"
    assert checkpoint(fixtures / "format_2_commands/wrapped", "best")["clock"]["train_iter"] == 0
    policy = load_policy(fixtures / "format_2_commands/wrapped")
    assert policy.checkpoint.name == "ckpt_last.pth.tar" and policy.train_iter > 0 and policy._wrappers


def test_a_result_file_cannot_point_outside_its_run():
    run_with([3, 0])
    Path("run/result.json").write_text(json.dumps(dict(policy=dict(checkpoint="../other.pth.tar"))))
    assert load_policy("run").checkpoint == Path("run", BEST)
    Path("run/result.json").write_text("{")
    with pytest.raises(CheckpointError, match="names the run's policy"):
        load_policy("run")


@pytest.mark.slow
def test_an_export_names_its_checkpoint_and_wrappers_and_holds_no_path_or_source():
    import onnx

    class Shifted(gymnasium.ActionWrapper):
        def action(self, action):
            return (action + 1) % 4

    run_with([2, 3], env_keys=dict(type=lambda: Shifted(Dial())))
    said, model = load_policy("run").export("p.onnx"), onnx.load("p.onnx")
    for text in said, model.doc_string:
        assert "ckpt_best.pth.tar, after 1 gradient steps" in text and "Shifted" in text
    assert not any(word in Path("p.onnx").read_bytes() for word in (b".py", b"self.", str(Path.cwd()).encode()))


@pytest.mark.slow
def test_fields_named_obs_and_action_are_exported_under_their_keys():
    class Named(Dial):
        observation_space = spaces.Dict(obs=Dial.observation_space)
        action_space = spaces.Dict(action=Dial.action_space)

        def reset(self, **options):
            return dict(obs=super().reset(**options)[0]), {}

        def step(self, action):
            obs, *rest = super().step(action["action"])
            return dict(obs=obs), *rest

        after_run = None

    said = serial_pipeline(config(Named, "ppo", 128, policy_keys=dict(compile=False))).export("p.onnx")
    assert "inputs: obs/obs " in said and "outputs: action/action " in said
