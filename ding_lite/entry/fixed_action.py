"""Makes a fixed action the run's policy, where the env's class finds that the learner has not beaten it."""

from contextlib import ExitStack
from dataclasses import replace

from easydict import EasyDict

from ding_lite.entry.resolve import Experiment
from ding_lite.experiment.checkpoint import FixedAction, read_checkpoint, write_checkpoint
from ding_lite.experiment.run_folder import RunFolder
from ding_lite.policy.trained import TrainedPolicy
from ding_lite.worker.choosing import Choice
from ding_lite.worker.evaluation import EvalRequest
from ding_lite.worker.task import OpenRequest


def final_choice(
    experiment: Experiment, folder: RunFolder, choice: Choice, learner: TrainedPolicy
) -> tuple[Choice, TrainedPolicy]:
    """The `choice` of weights and their policy, or else a fixed action, saved and scored in the same way."""
    hook = experiment.task.hooks.fixed_action
    found = hook(EasyDict(experiment.resolved()), learner) if hook else None
    learner.reset()
    if found is None:
        folder.fixed.unlink(missing_ok=True)  # from an earlier end of this run
        return choice, learner
    action = FixedAction(name=found[0], value=float(found[1]))
    write_checkpoint(folder.fixed, read_checkpoint(choice.path).model_copy(update={"fixed_action": action}))
    trained = learner._replaced_by(action.name, action.value, folder.fixed)
    policy = trained._policy
    with ExitStack() as stack:
        opened = experiment.task.open(OpenRequest(experiment.run.seed, policy.clock, weights_spec=policy.spec), stack)
        evaluation = opened.evaluator(policy).play(EvalRequest("score", 1))
    return replace(choice, path=folder.fixed, reason="fixed_action", evaluation=evaluation, rounds=1), trained
