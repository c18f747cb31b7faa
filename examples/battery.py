"""A home battery with solar panels and time-of-use prices, which may wear by only so much in a day.

An episode is a day, and a step an hour. The action is the energy put into the battery, or taken out if it is negative.
The reward is the money saved, against the same home with no battery. All the figures are made up.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ding_lite import serial_pipeline

CAPACITY, POWER, EFFICIENCY = 10.0, 3.0, 0.95  # kWh; kW; in each direction
WEAR_LIMIT = 8.0  # kWh in and out, on an average day
HOURS = np.arange(24)
PRICE = np.select([HOURS < 6, (HOURS >= 17) & (HOURS < 21)], [0.12, 0.45], 0.25)
EXPORT_PRICE = 0.04
CLEAR_SKY = 3.5 * np.sin(np.pi * (HOURS - 6) / 12).clip(0)
USUAL_DEMAND = 0.4 + 0.6 * np.exp(-((HOURS - 7.5) ** 2) / 2) + 1.2 * np.exp(-((HOURS - 19) ** 2) / 5)
SUNSHINE, OCCUPANCY = (0.1, 0.3, 0.6, 0.8, 1.0), (0.5, 1.0, 1.5)  # drawn for each day
SURPRISE = (-0.2, 0.0, 0.2)  # drawn for each hour's demand


def saving(hour: int, net_demand: Any, charge: Any) -> Any:
    """What it saves to put `charge` into the battery, in an hour in which the home lacks `net_demand`."""

    def bill(bought: Any) -> Any:
        return bought * np.where(bought > 0, PRICE[hour], EXPORT_PRICE)

    return bill(net_demand) - bill(net_demand + charge * np.where(charge > 0, 1 / EFFICIENCY, EFFICIENCY))


class Battery(gymnasium.Env[np.ndarray, np.ndarray]):
    observation_space = spaces.Box(-np.inf, np.inf, (6,))
    action_space = spaces.Box(-POWER, POWER, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.sunshine, self.occupancy = self.np_random.choice(SUNSHINE), self.np_random.choice(OCCUPANCY)
        self.hour, self.stored = 0, 0.0
        return self._begin_hour()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        charge = float(action[0])  # it needs no clipping, since it is within the action_bounds
        reward = float(saving(self.hour, self.net_demand, charge))
        self.stored += charge
        self.hour += 1
        obs, info = self._begin_hour()
        return obs, reward, self.hour == 24, False, info | {"wear": abs(charge)}

    def _begin_hour(self) -> tuple[np.ndarray, dict[str, Any]]:
        hour = self.hour % 24
        demand = self.occupancy * USUAL_DEMAND[hour] + SURPRISE[self.np_random.integers(len(SURPRISE))]
        self.net_demand = demand - self.sunshine * CLEAR_SKY[hour]
        obs = np.array(
            [self.hour, self.stored, self.net_demand, PRICE[hour], self.sunshine, self.occupancy], np.float32
        )
        return obs, {"action_bounds": (-self.stored, CAPACITY - self.stored)}


def solar_for_the_evening(obs: np.ndarray) -> list[float]:
    """The rule in use today: store spare solar energy, as far as the wear allows, and use it from the peak on."""
    hour, stored, net_demand = obs[:3]
    if hour < 17:
        return [min(max(-net_demand, 0) * EFFICIENCY, WEAR_LIMIT / 2 - stored)]
    return [-max(net_demand, 0) / EFFICIENCY]


main_config = dict(
    exp_name="runs/battery",
    max_env_step=400_000,
    constraints=dict(wear=WEAR_LIMIT),
    env=dict(type=Battery, n_evaluator_episode=200),
    policy=dict(type="ppo"),
    evaluation=dict(baselines=dict(rule=solar_for_the_evening)),
)

if __name__ == "__main__":
    serial_pipeline(main_config)
