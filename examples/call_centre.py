"""A call centre in SimPy, whose inline routing rule is replaced by a learnt policy.

Each call is easy or hard, and goes to the juniors or to the seniors. Juniors are slow with hard calls. The aim is that
callers spend little time on the line. The lines that the plain SimPy model did not have end in `# new`.
"""

import random
from typing import Any

import simpy
from gymnasium.spaces import Discrete  # new

from ding_lite import serial_pipeline
from ding_lite.envs import SimulationEnv  # new

JUNIORS, SENIORS = 0, 1
AGENTS = (4, 2)
MINUTES_FOR_A_CALL = ((3.0, 12.0), (2.5, 4.0))  # by team, for an easy and for a hard call
CALLS_A_MINUTE, HARD_SHARE = 1.15, 0.35
SHIFT = 480


def least_busy_team(obs: Any) -> int:
    """The rule in use today: the team with fewer calls for each agent."""
    return JUNIORS if obs[JUNIORS] / AGENTS[JUNIORS] <= obs[SENIORS] / AGENTS[SENIORS] else SENIORS


class CallCentre(SimulationEnv):  # new: the base class
    action_space = Discrete(2)  # new

    def run(self) -> list[int]:
        self.sim = simpy.Environment()
        self.teams = [simpy.Resource(self.sim, agents) for agents in AGENTS]
        self.sim.process(self.arrivals())
        self.sim.process(self.meter())  # new
        self.sim.run(until=SHIFT)
        return [*self.calls(), False]  # new: the shift is cut off, and its queues do not vanish

    def calls(self) -> list[int]:
        return [team.count + len(team.queue) for team in self.teams]

    def arrivals(self) -> Any:
        while True:
            yield self.sim.timeout(random.expovariate(CALLS_A_MINUTE))
            self.sim.process(self.call(is_hard=random.random() < HARD_SHARE, effort=random.expovariate(1)))

    def call(self, is_hard: bool, effort: float) -> Any:
        team = self.decide([*self.calls(), is_hard], time=self.sim.now)  # new: in place of least_busy_team(...)
        with self.teams[team].request() as turn:
            yield turn
            yield self.sim.timeout(effort * MINUTES_FOR_A_CALL[team][is_hard])

    def meter(self) -> Any:  # new
        while True:  # new
            yield self.sim.timeout(1)  # new
            self.reward(-sum(self.calls()))  # new: each caller's minute on the line


main_config = dict(
    exp_name="runs/call_centre",
    max_env_step=30_000,
    env=dict(type=CallCentre),
    policy=dict(type="ppo"),
    evaluation=dict(baselines=dict(least_busy=least_busy_team)),
)

if __name__ == "__main__":
    policy = serial_pipeline(main_config)
    print(f"\nIn one more shift, callers spend {-CallCentre().play(policy)['return']:,.0f} minutes on the line.")
