"""DDPG (Lillicrap et al. 2016): TD3 without its twin critic, delayed actor steps and target noise."""

from ding_lite.algorithms.td3 import TD3Config, TD3LearnConfig, TD3Policy
from ding_lite.model.q_actor_critic import QActorCriticConfig


class DDPGConfig(TD3Config):
    model: QActorCriticConfig = QActorCriticConfig(twin_critic=False)
    learn: TD3LearnConfig = TD3LearnConfig(actor_update_freq=1, noise=False)


class DDPGPolicy(TD3Policy):
    Config = DDPGConfig
