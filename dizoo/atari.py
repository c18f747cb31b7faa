"""Atari games with the preprocessing of Mnih et al. 2015 (extra `atari`)."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from pydantic import Field

from ding_lite.config import ConfigError, Schema
from ding_lite.envs import BaseEnv, BaseEnvTimestep
from ding_lite.utils import how_to_install

_FIRE = 1


class AtariConfig(Schema):
    frame_stack: int = Field(4, ge=1)
    """How many of the latest frames make one observation."""
    episodic_life: bool = True
    """In training, losing a life ends the episode, though the game goes on."""
    clip_reward: bool = True
    """In training, each reward is replaced by its sign. Scores are always in the game's points."""


class AtariEnv(BaseEnv):
    """An Atari game, named by `env.env_id` as in ALE/Pong-v5 (with sticky actions) or PongNoFrameskip-v4 (without).

    A game starts with up to 30 no-ops, and each life with FIRE. A step lasts 4 frames. An observation is a stack of
    grey uint8 frames, of shape (frame_stack, 84, 84).
    """

    config_schema = AtariConfig
    max_episode_steps = 27_000

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        self._options = AtariConfig.within(cfg)
        self.frame_stack = self._options.frame_stack
        game = gymnasium.make(_checked_id(cfg), frameskip=1, render_mode="rgb_array", disable_env_checker=True)
        self._env = FrameStackObservation(AtariPreprocessing(game), self.frame_stack)
        self.observation_space = self._env.observation_space
        self.action_space = self._env.action_space
        self._has_fire = game.get_wrapper_attr("get_action_meanings")()[_FIRE] == "FIRE"
        self._seed: int | None = None
        self._obs_at_lost_life: np.ndarray | None = None  # while set, `reset` continues the game from here

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        self._seed = seed
        self._obs_at_lost_life = None

    def reset(self) -> np.ndarray:
        obs = self._obs_at_lost_life
        self._obs_at_lost_life = None
        self._must_fire = False
        if obs is None:
            obs, info = self._env.reset(seed=self._seed)
            self._seed = None
            self._lives = info["lives"]
            self._score = 0.0
        if self._has_fire:
            obs, reward, terminated, truncated, _ = self._env.step(_FIRE)
            self._score += float(reward)
            if terminated or truncated:
                return self.reset()
        return obs

    def step(self, action: np.ndarray) -> BaseEnvTimestep:
        obs, reward, terminated, truncated, info = self._env.step(_FIRE if self._must_fire else action.item())
        self._score += float(reward)
        lost_life = info["lives"] < self._lives
        self._lives = info["lives"]
        game_over = terminated or truncated
        # In training, `reset` presses FIRE after a lost life. A policy never learns to, so evaluation presses it too.
        self._must_fire = lost_life and self._has_fire and not self._options.episodic_life
        if lost_life and not game_over and self._options.episodic_life:
            self._obs_at_lost_life = obs
        done = game_over or self._obs_at_lost_life is not None

        summary: dict[str, Any] = {}
        if done:
            summary["eval_episode_return"] = self._score
            summary["TimeLimit.truncated"] = truncated and not terminated
            if game_over:
                summary["episode_info"] = {"game_score": self._score}
            else:
                summary["partial_episode"] = True
        if self._options.clip_reward:
            reward = np.sign(float(reward))
        return BaseEnvTimestep(obs, reward, done, summary)

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    @classmethod
    def create_evaluator_env_cfg(cls, cfg: Any) -> list[Any]:
        return [{**cfg, "episodic_life": False, "clip_reward": False}] * cfg["evaluator_env_num"]

    @classmethod
    def check_config(cls, cfg: Any) -> None:
        _checked_id(cfg)

    @classmethod
    def _make_env_pool(cls, cfg: Any, num_envs: int, seed: int) -> "_GameScores":
        """The training envs, with the same preprocessing done in EnvPool's C++, for `env.manager.type="env_pool"`."""
        try:
            import envpool
        except ImportError:
            raise ConfigError(f"env_pool needs EnvPool. {how_to_install('envpool')}") from None
        options = AtariConfig.within(cfg)
        registered = gymnasium.spec(_checked_id(cfg)).kwargs
        game = registered["game"].title().replace("_", "")
        pool = envpool.make_gymnasium(
            f"{game}-v5",
            num_envs=num_envs,
            seed=seed,
            stack_num=options.frame_stack,
            episodic_life=options.episodic_life,
            reward_clip=options.clip_reward,
            repeat_action_probability=registered["repeat_action_probability"],
        )
        return _GameScores(pool, num_envs)


class _GameScores:
    """Wraps an EnvPool to report scores as `AtariEnv` does: for whole games, and in unclipped points."""

    def __init__(self, pool: Any, num_envs: int) -> None:
        self.unwrapped = pool
        self.reset = pool.reset
        self.close = pool.close
        self.observation_space = pool.observation_space
        self.action_space = pool.action_space
        self._score = np.zeros(num_envs)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.unwrapped.step(action)
        # EnvPool's info has the unclipped reward, and a `terminated` that a lost life does not set.
        score = self._score + info["reward"]
        game_over = (info["terminated"] != 0) | truncated
        self._score = np.where(game_over, 0.0, score)
        summary = {
            "eval_episode_return": score,
            "partial_episode": ~game_over,
            "episode_info": {"game_score": score},
            "_episode_info": game_over,  # which envs have the key, as in Gymnasium's vector infos
        }
        return obs, reward, terminated, truncated, summary


def _checked_id(cfg: Mapping[str, Any]) -> str:
    """Return `env.env_id`, after checking that the `atari` extra is installed and that the id is a game's."""
    try:
        import ale_py
        import cv2  # noqa: F401
    except ImportError as error:
        raise ConfigError(f"Atari needs {error.name}. {how_to_install('atari')}") from None
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env_id = cfg.get("env_id")
    if env_id not in gymnasium.registry or "ale_py" not in str(gymnasium.spec(str(env_id)).entry_point):
        raise ConfigError(f"env.env_id is {env_id!r}, but the atari env needs a game's id, such as 'ALE/Pong-v5'.")
    return str(env_id)
