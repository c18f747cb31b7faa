"""Atari games with the preprocessing of Mnih et al. 2015 (extra `atari`)."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from pydantic import Field

from ding_lite.config import ConfigError, Schema
from ding_lite.envs import BaseEnv, BaseEnvTimestep

_FIRE = 1


class AtariConfig(Schema):
    frame_stack: int = Field(4, ge=1)
    """Frames in an observation."""
    episodic_life: bool = True
    """In training, losing a life ends the episode, though the game goes on."""
    clip_reward: bool = True
    """In training, a reward is only its sign. Scores are always the game's own."""


class AtariEnv(BaseEnv):
    """`env.env_id` is a name such as ALE/Pong-v5 (sticky actions) or PongNoFrameskip-v4 (none).

    Up to 30 no-ops at the start, FIRE with each life, 4 frames to a step, and a stack of 84×84 grey uint8 frames.
    """

    config_schema = AtariConfig
    max_episode_steps = 27_000

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        own = AtariConfig.within(cfg)
        game = gymnasium.make(_checked_id(cfg), frameskip=1, render_mode="rgb_array", disable_env_checker=True)
        self._env = FrameStackObservation(AtariPreprocessing(game), own.frame_stack)
        self.observation_space, self.action_space = self._env.observation_space, self._env.action_space
        self.frame_stack, self._options = own.frame_stack, own
        self._fires = game.get_wrapper_attr("get_action_meanings")()[_FIRE] == "FIRE"
        self._seed: int | None = None
        self._continuing: np.ndarray | None = None  # the observation at which a life was lost

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        self._seed, self._continuing = seed, None

    def reset(self) -> np.ndarray:
        obs, self._continuing, self._must_fire = self._continuing, None, False
        if obs is None:
            obs, info = self._env.reset(seed=self._seed)
            self._seed, self._lives, self._score = None, info["lives"], 0.0
        if self._fires:
            obs, reward, terminated, truncated, _ = self._env.step(_FIRE)
            self._score += float(reward)
            if terminated or truncated:
                return self.reset()
        return obs

    def step(self, action: np.ndarray) -> BaseEnvTimestep:
        obs, reward, terminated, truncated, info = self._env.step(_FIRE if self._must_fire else action.item())
        self._score += float(reward)
        lost_life, self._lives, over = info["lives"] < self._lives, info["lives"], terminated or truncated
        # In training, `reset` presses FIRE after a lost life, so a policy never learns to.
        self._must_fire = lost_life and self._fires and not self._options.episodic_life
        if lost_life and not over and self._options.episodic_life:
            self._continuing = obs
        done = over or self._continuing is not None
        summary = (
            {"eval_episode_return": self._score, "TimeLimit.truncated": truncated and not terminated} if done else {}
        )
        if over:
            summary["episode_info"] = {"game_score": self._score}  # type: ignore[assignment]
        elif done:
            summary["partial_episode"] = True
        return BaseEnvTimestep(obs, np.sign(float(reward)) if self._options.clip_reward else reward, done, summary)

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
        """The same preprocessing in EnvPool's C++, for training under `env.manager.type="env_pool"`."""
        try:
            import envpool
        except ImportError:
            raise ConfigError(
                'env_pool needs EnvPool. In the ding_lite folder, run: pip install ".[envpool]"'
            ) from None
        own, registered = AtariConfig.within(cfg), gymnasium.spec(_checked_id(cfg)).kwargs
        options = dict(stack_num=own.frame_stack, episodic_life=own.episodic_life, reward_clip=own.clip_reward)
        options["repeat_action_probability"] = registered["repeat_action_probability"]
        game = registered["game"].title().replace("_", "")
        return _GameScores(envpool.make_gymnasium(f"{game}-v5", num_envs=num_envs, seed=seed, **options), num_envs)


class _GameScores:
    """Scores a pool's episodes as `AtariEnv` does: by whole games, and in the game's own points."""

    def __init__(self, pool: Any, num_envs: int) -> None:
        self.unwrapped, self.reset, self.close, self._score = pool, pool.reset, pool.close, np.zeros(num_envs)
        self.observation_space, self.action_space = pool.observation_space, pool.action_space

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        obs, reward, terminated, truncated, info = self.unwrapped.step(action)
        score, over = self._score + info["reward"], (info["terminated"] != 0) | truncated
        self._score = np.where(over, 0.0, score)
        summary = {"eval_episode_return": score, "partial_episode": ~over}
        return (
            obs,
            reward,
            terminated,
            truncated,
            summary | {"episode_info": {"game_score": score}, "_episode_info": over},
        )


def _checked_id(cfg: Mapping[str, Any]) -> str:
    try:
        import ale_py
        import cv2  # noqa: F401
    except ImportError as error:
        raise ConfigError(f'Atari needs {error.name}. In the ding_lite folder, run: pip install ".[atari]"') from None
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env_id = cfg.get("env_id")
    if env_id not in gymnasium.registry or "ale_py" not in str(gymnasium.spec(str(env_id)).entry_point):
        raise ConfigError(f"env.env_id is {env_id!r}, but the atari env needs a game's id, such as 'ALE/Pong-v5'.")
    return str(env_id)
