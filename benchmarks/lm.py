"""Seconds for a GRPO step beside TRL's `GRPOTrainer`, in both of its ways of sampling without vLLM."""

from benchmarks.peers import install, measure

if __name__ == "__main__":
    install("trl")
    for library in ("ding_lite", "TRL", "TRL-continuous-batching", "ding_lite"):
        try:
            print(library, measure(None if library == "ding_lite" else "trl", "lm_rate", library), flush=True)
        except RuntimeError as error:
            print(library, "failed:", str(error).strip().splitlines()[-1], flush=True)
