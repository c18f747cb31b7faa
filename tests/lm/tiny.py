"""Tiny models, built here, and a task for them."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from ding_lite.config.nesting import merged

WORDS = ["<eos>", "<end>", "<user>", "<bot>", "say", "a", "b", "c", "x", "y", "z"]
TEMPLATE = (
    "{% for m in messages %}<user> {{ m.content }} {% endfor %}{% if add_generation_prompt %}<bot> {{ cue }}{% endif %}"
)
_FOLDER = TemporaryDirectory()


@cache
def tiny(kind, positions=32):
    """The pad token is the end of text, a second token stops too, and dropout is heavy."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel(dict(zip(WORDS, range(99))), unk_token="z"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<eos>", pad_token="<eos>")
    tokenizer.chat_template = TEMPLATE
    common = dict(vocab_size=len(WORDS), bos_token_id=0, eos_token_id=0, initializer_range=0.1)
    sizes = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=4, max_position_embeddings=positions)
    if kind == "gpt2":
        config = transformers.GPT2Config(**common, **sizes, resid_pdrop=0.5, attn_pdrop=0.5)
    elif kind == "qwen3.5":  # its linear attention changes the cache in place
        linear = dict(linear_key_head_dim=8, linear_value_head_dim=8, linear_num_key_heads=2, linear_num_value_heads=2)
        layers = dict(layer_types=["linear_attention", "full_attention"], num_key_value_heads=2, head_dim=8)
        config = transformers.Qwen3_5TextConfig(**common, **sizes, **linear, **layers, intermediate_size=64)
    else:
        config = transformers.LlamaConfig(
            **common, **sizes, intermediate_size=64, num_key_value_heads=2, attention_dropout=0.5
        )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.generation_config.eos_token_id = [0, 1]
    model.save_pretrained(folder := Path(_FOLDER.name, f"{kind}{positions}"))
    tokenizer.save_pretrained(folder)
    return str(folder)


@cache
def encoder(kind, labels=None, tokenizer_limit=None):
    """It reads 12 tokens: <user>, a text and <end>. Without `labels` it has no head."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    words = Tokenizer(models.WordLevel(dict(zip(WORDS, range(99))), unk_token="z"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.post_processor = processors.TemplateProcessing(
        "<user> $A <end>", special_tokens=[("<user>", 2), ("<end>", 1)]
    )
    limit = dict(model_max_length=tokenizer_limit) if tokenizer_limit else {}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<eos>", unk_token="z", **limit)
    sizes = dict(
        hidden_size=16, pooler_hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
    )
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(WORDS),
        max_position_embeddings=13 if kind == "roberta" else 12,
        pad_token_id=0,
        num_labels=labels or 2,
        initializer_range=0.3,
        **sizes,
    )
    torch.manual_seed(0)
    head = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModelForMaskedLM
    head.from_config(config).save_pretrained(folder := Path(_FOLDER.name, f"{kind}-{labels}-{tokenizer_limit}"))
    tokenizer.save_pretrained(folder)
    return str(folder)


def prompts():
    fillers = ["", *"xyz", *(f"{a} {b}" for a in "xyz" for b in "xyz"), "x y z x"]
    return [dict(prompt=f"{filler} say {word}".strip(), answer=word) for filler in fillers for word in "abc"]


def says_it_first(completions, answer, **_):
    return [float(text.split()[:1] == [word]) for text, word in zip(completions, answer)]


def config(name="grpo", kind="llama", steps=2, lora=None, env=None, **keys):
    policy = dict(
        type=name,
        model=dict(name=tiny(kind), lora=lora),
        collect=dict(n_sample=32, max_completion_len=5, max_prompt_len=8),
        learn=dict(learning_rate=2e-3, micro_batch_size=32),
    )
    env = dict(data=prompts, rewards=[says_it_first]) | (env or {})
    return dict(exp_name="run", max_train_iter=steps, log_level="warning", env=env, policy=merged(policy, keys))
