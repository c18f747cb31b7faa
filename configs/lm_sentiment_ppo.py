"""PPO steers distilgpt2 towards positive text. Run `lm_sentiment_reward_model.py` first (extra `lm`)."""

main_config = dict(
    exp_name="runs/lm_sentiment_ppo",
    max_train_iter=100,
    env=dict(
        data="runs/lm_sentiment_pairs.json",  # only its prompts are used
        rewards=[dict(function="reward_model", arguments=dict(path="runs/lm_sentiment_reward_model"))],
        n_evaluator_episode=90,
    ),
    policy=dict(
        type="lm_ppo",
        model=dict(name="distilbert/distilgpt2", lora=dict()),
        collect=dict(n_sample=64, max_completion_len=20),
        learn=dict(learning_rate=3e-4, batch_size=16, epoch_per_collect=1, kl_reward_weight=0.2),
        eval=dict(evaluator=dict(eval_freq=50)),
    ),
)
