"""Every class that a config can name without an import. Each is imported only when it is used."""

import pkgutil
from typing import Any

from ding_lite.utils.errors import ConfigError
from ding_lite.utils.registry import (
    ENV_REGISTRY,
    POLICY_REGISTRY,
    POLICY_SECTION_REGISTRY,
    TASK_REGISTRY,
    TRANSFORM_REGISTRY,
)

_POLICIES = {
    "a2c": "ding_lite.algorithms.a2c:A2CPolicy",
    "bc": "ding_lite.algorithms.bc:BCPolicy",
    "c51": "ding_lite.algorithms.c51:C51Policy",
    "cql": "ding_lite.algorithms.cql:CQLPolicy",
    "ddpg": "ding_lite.algorithms.ddpg:DDPGPolicy",
    "discrete_sac": "ding_lite.algorithms.discrete_sac:DiscreteSACPolicy",
    "dqn": "ding_lite.algorithms.dqn:DQNPolicy",
    "impala": "ding_lite.algorithms.impala:IMPALAPolicy",
    "iql": "ding_lite.algorithms.iql:IQLPolicy",
    "iqn": "ding_lite.algorithms.iqn:IQNPolicy",
    "pg": "ding_lite.algorithms.pg:PGPolicy",
    "ppo": "ding_lite.algorithms.ppo:PPOPolicy",
    "qmix": "ding_lite.algorithms.qmix:QMIXPolicy",
    "qrdqn": "ding_lite.algorithms.qrdqn:QRDQNPolicy",
    "r2d2": "ding_lite.algorithms.r2d2:R2D2Policy",
    "rainbow": "ding_lite.algorithms.rainbow:RainbowPolicy",
    "sac": "ding_lite.algorithms.sac:SACPolicy",
    "td3": "ding_lite.algorithms.td3:TD3Policy",
    "td3_bc": "ding_lite.algorithms.td3_bc:TD3BCPolicy",
    "trader": "dizoo.trading.trader:TraderPolicy",
    "xqc": "ding_lite.algorithms.xqc:XQCPolicy",
    "dapo": "ding_lite.lm.algorithms:DAPOPolicy",
    "grpo": "ding_lite.lm.algorithms:GRPOPolicy",
    "lm_ppo": "ding_lite.lm.algorithms:LMPPOPolicy",
    "rloo": "ding_lite.lm.algorithms:RLOOPolicy",
    "reward_model": "ding_lite.lm.reward_model:RewardModelPolicy",
}
_ENVS = {
    "acrobot": "dizoo.classic_control:AcrobotEnv",
    "atari": "dizoo.atari:AtariEnv",
    "bipedalwalker": "dizoo.box2d:BipedalWalkerEnv",
    "carracing": "dizoo.box2d:CarRacingEnv",
    "cartpole": "dizoo.classic_control:CartPoleEnv",
    "game": "ding_lite.games.env:GameEnv",
    "lunarlander": "dizoo.box2d:LunarLanderEnv",
    "mountain_car": "dizoo.classic_control:MountainCarEnv",
    "mujoco": "dizoo.mujoco:MujocoEnv",
    "pendulum": "dizoo.classic_control:PendulumEnv",
    "petting_zoo": "dizoo.petting_zoo:PettingZooEnv",
    "petting_zoo_pistonball": "dizoo.team_games:PistonballEnv",
    "portfolio": "dizoo.trading.portfolio:PortfolioEnv",
    "simple_spread": "dizoo.team_games:SimpleSpreadEnv",
    "stocks-v0": "dizoo.trading.stocks:StocksEnv",
    "trading": "dizoo.trading.env:TradingEnv",
}
# An algorithm names its task in `Config.task`. A built-in env with a task of its own name gets that task.
_TASKS = {
    "env": "ding_lite.worker.env_task:EnvTask",
    "game": "ding_lite.games.task:GameTask",
    "logs": "ding_lite.logs.task:LogsTask",
    "preferences": "ding_lite.lm.tasks:PreferenceTask",
    "prompts": "ding_lite.lm.tasks:PromptTask",
}
_TRANSFORMS = {
    "curiosity": "ding_lite.policy.curiosity:Curiosity",
    "self_play": "ding_lite.games.pool:OpponentPool",
}
_POLICY_SECTIONS = {"self_play": "ding_lite.games.settings:SelfPlayOption"}


def register_built_ins() -> None:
    POLICY_REGISTRY.add_built_ins(_POLICIES, _load)
    ENV_REGISTRY.add_built_ins(_ENVS, _load)
    TASK_REGISTRY.add_built_ins(_TASKS, _load)
    TRANSFORM_REGISTRY.add_built_ins(_TRANSFORMS, _load)
    POLICY_SECTION_REGISTRY.add_built_ins(_POLICY_SECTIONS, _load)


def _load(path: str) -> Any:
    if path.startswith("dizoo."):
        zoo = pkgutil.resolve_name("dizoo")
        if not hasattr(zoo, "OF_DING_LITE"):
            raise ConfigError(
                f"{path.partition(':')[2]} is in ding_lite's dizoo, but Python finds another, "
                f"{zoo.__path__[0]}. DI-engine needs a virtual environment of its own, and a folder of yours another "
                "name."
            )
    return pkgutil.resolve_name(path)
