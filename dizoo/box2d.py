"""Gymnasium's Box2D tasks, under DI-engine's names (extra `box2d`)."""

from dizoo.gym_task import GymTask


class LunarLanderEnv(GymTask):
    env_id = "LunarLander-v3"


class BipedalWalkerEnv(GymTask):
    env_id = "BipedalWalker-v3"


class CarRacingEnv(GymTask):
    env_id = "CarRacing-v3"
