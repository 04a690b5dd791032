"""PEFT adapter folders and what a Trainer leaves, against the models that were saved."""

import json
import shutil
import sys
from pathlib import Path

import peft
import pytest
import safetensors.torch
import timm
import torch
import transformers

import attnscope
from attnscope import ModelError
from attnscope.models import checkpoint_folders
from tests.support import close, photos

SHAPE = {"image_size": 32, "patch_size": 8, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
LINEAR = {"target_modules": "all-linear", "modules_to_save": ["classifier"]}
IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def trained(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter) * parameter.requires_grad
    return model.eval()


def adapted(config=None, base=transformers.ViTForImageClassification, classes=3):
    labels = dict(enumerate("vwxyz"))
    base(transformers.ViTConfig(intermediate_size=16, id2label=labels, **SHAPE)).save_pretrained("base")
    model = transformers.ViTForImageClassification.from_pretrained(
        "base", id2label=dict(enumerate("abcde"[:classes])), ignore_mismatched_sizes=True
    )
    model = trained(peft.get_peft_model(model, config or peft.LoraConfig(r=2, **LINEAR)))
    model.save_pretrained("lora")
    return model


def edit(**changes):
    path = Path("lora/adapter_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def opens_as(model, folder="lora", **options):
    loaded = attnscope.load_model(folder, **options)
    close(loaded.model(IMAGES).logits.detach(), model(IMAGES).logits)
    return loaded


@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(r=2, use_dora=True, use_rslora=True, bias="all", **LINEAR),
        peft.LoraConfig(r=2, init_lora_weights="pissa", **LINEAR),
        peft.AdaLoraConfig(init_r=2, target_r=1, total_step=9, **LINEAR),
        peft.LoHaConfig(r=2, **LINEAR),
        peft.LoKrConfig(r=2, **LINEAR),
        peft.IA3Config(feedforward_modules=[], **LINEAR),
        peft.OFTConfig(oft_block_size=4, **LINEAR),
    ],
    ids=lambda config: config.peft_type.value,
)
def test_each_kind_gives_what_peft_gives(config):
    opens_as(adapted(config))


def test_a_backbone_gets_the_adapters_head_and_attention():
    model = adapted(base=transformers.ViTModel)
    found = attnscope.capture("lora", IMAGES, full_attention=True)
    model.set_attn_implementation("eager")
    expected = model(IMAGES, output_attentions=True)
    close(found.logits, expected.logits)
    close(next(iter(found.layers.values())).attention, expected.attentions[0])


def test_a_lora_with_the_layer_names_of_earlier_transformers():
    adapted()
    layer = "base_model.model.vit.encoder.layer.0.attention.attention.value"
    down, up = torch.randn(2, 16), torch.randn(16, 2)
    safetensors.torch.save_file(
        {f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": up}, "lora/adapter_model.safetensors"
    )
    edit(target_modules=["value"], modules_to_save=None, lora_alpha=6)
    model = transformers.ViTForImageClassification.from_pretrained("base").requires_grad_(False)
    next(x for name, x in model.named_modules() if name.endswith(("v_proj", "value"))).weight += 3 * up @ down
    opens_as(model)


def test_labels_are_the_adapters_and_never_those_of_a_head_that_it_replaced():
    model = adapted(classes=5)
    assert opens_as(model).classes == []
    model.config.save_pretrained("lora")
    assert opens_as(model).classes == list("abcde")
    shutil.rmtree("lora")
    assert opens_as(adapted(peft.LoraConfig(r=2, target_modules="all-linear"), classes=5)).classes == list("vwxyz")


@pytest.mark.parametrize("home", ["base", "lora"])
def test_the_processor_is_the_adapters_or_else_the_bases(home):
    model = adapted()
    transformers.ViTImageProcessor(size=32).save_pretrained("base")
    (processor := transformers.ViTImageProcessor(size=32, image_mean=[0.1, 0.2, 0.3])).save_pretrained(home)
    close(attnscope.capture("lora", photos()[:2]).logits, model(**processor(photos()[:2], return_tensors="pt")).logits)


def test_a_base_that_has_moved_is_asked_for():
    model = adapted()
    edit(base_model_name_or_path=str(Path("gone").absolute()))
    with pytest.raises(ModelError, match=r"base model of the adapter lora.*gone.*--arch"):
        attnscope.load_model("lora")
    opens_as(model, arch="base")


def test_an_adapter_on_a_timm_checkpoint():
    torch.save((base := timm.create_model("test_vit", img_size=32)).state_dict(), "base.pt")
    base.reset_classifier(3)
    model = trained(peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=["qkv"], modules_to_save=["head"])))
    model.save_pretrained("lora")
    with pytest.raises(ModelError, match="does not name its base"):
        attnscope.load_model("lora")
    close(attnscope.capture("lora", IMAGES, arch="base.pt").logits, model(IMAGES))


def test_a_head_that_was_never_saved_is_an_error():
    adapted(peft.LoraConfig(r=2, target_modules="all-linear"), base=transformers.ViTModel)
    with pytest.raises(ModelError, match=r"classifier.*modules_to_save"):
        attnscope.load_model("lora")


@pytest.mark.parametrize("is_added", [False, True])
def test_a_partial_load_is_an_error(is_added):
    adapted()
    weights = safetensors.torch.load_file(file := "lora/adapter_model.safetensors")
    key = next(key for key in weights if "lora_B" in key)
    weights |= {key.replace(".0.", ".7."): weights[key].clone()} if is_added else {}
    safetensors.torch.save_file({k: v.clone() for k, v in weights.items() if is_added or k != key}, file)
    with pytest.raises(ModelError, match=r"does not fit.*lora_B"):
        attnscope.load_model("lora")


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_no_file_runs_code(monkeypatch):
    model = adapted()
    Path("planted.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(".")
    edit(auto_mapping={"parent_library": "planted", "base_model_class": "Net"})
    opens_as(model)
    Path("lora/adapter_model.safetensors").unlink()
    torch.save({"weight": Touch()}, "lora/adapter_model.bin")
    with pytest.raises(ModelError, match="not a checkpoint that can be opened"):
        attnscope.load_model("lora")
    edit(megatron_config={"on": 1}, megatron_core="planted")
    with pytest.raises(ModelError, match="Megatron"):
        attnscope.load_model("lora")
    shutil.copy("lora/adapter_config.json", "base")
    edit(megatron_config=None)
    torch.save({}, "lora/adapter_model.bin")
    with pytest.raises(ModelError, match="it is an adapter"):
        attnscope.load_model("lora")
    assert not Path("ran").exists()


def test_without_peft_the_extra_is_named(monkeypatch):
    adapted()
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(ModelError, match=r"attnscope\[peft\]"):
        attnscope.load_model("lora")


def train(model, **settings):
    arguments = transformers.TrainingArguments(
        "out", num_train_epochs=2, use_cpu=True, report_to=[], remove_unused_columns=False, **settings
    )
    items = [{"pixel_values": image, "labels": n} for n, image in enumerate(IMAGES)]
    (trainer := transformers.Trainer(model, arguments, train_dataset=items)).train()
    model.eval()
    return trainer


def test_a_trainers_adapters_become_steps():
    train(model := adapted(classes=4), save_strategy="epoch", learning_rate=0.01)
    (processor := transformers.ViTImageProcessor(size=32, image_mean=[0.1, 0.2, 0.3])).save_pretrained("out")
    close(opens_as(model, "out/checkpoint-2").preprocess.mean, processor.image_mean)
    photos()[0].save("a.png")
    run = attnscope.capture_run("out", "a.png")
    assert run.steps == [1, 2]
    close(run.load().logits, model(**processor(photos()[0], return_tensors="pt")).logits)
    assert not (run.load(1).logits == run.load(2).logits).all()


class Own(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = timm.create_model("test_vit", img_size=32, num_classes=2)

    def forward(self, pixel_values, labels):
        return {"loss": torch.nn.functional.cross_entropy(self.net(pixel_values), labels)}


def test_a_trainers_folder_with_no_config_opens_and_one_with_no_weights_says_so(cli):
    trainer = train(model := Own(), save_strategy="no")
    trainer.save_state()
    photos()[0].save("a.png")
    assert "written by a Trainer" in cli("capture", "out", "a.png")[1]
    trainer.save_model()
    close(attnscope.capture("out", IMAGES).logits, model.net(IMAGES))
    assert not checkpoint_folders.holds_checkpoints(Path("out"))
