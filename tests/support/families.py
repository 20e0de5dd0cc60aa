"""Small members of timm's and torchvision's families of models, with ten classes."""

import timm
import torch
import torchvision

DROP = {"drop_rate": 0.1, "drop_path_rate": 0.1}
# A name of timm's, the side of its images, and its options.
TIMM = {
    "resnet10t": (48, DROP),
    "seresnext26d_32x4d": (48, {}),
    "resnest14d": (64, {}),
    "res2net50_48w_2s": (48, {}),
    "resnetblur18": (48, {}),
    "resnetv2_50x1_bit": (48, {}),
    "test_nfnet": (64, {}),
    "test_efficientnet": (64, DROP),
    "test_efficientnet_evos": (64, {}),
    "tf_efficientnetv2_b0": (65, DROP),
    "mobilenetv3_small_050": (64, DROP),
    "mobilenetv4_conv_small": (64, {}),
    "mixnet_s": (48, {}),
    "ghostnet_050": (64, {}),
    "regnety_002": (64, {}),
    "repvgg_a0": (48, {}),
    "dla46_c": (64, {}),
    "hrnet_w18_small": (64, {}),
    "test_convnext": (64, DROP),
    "convnextv2_atto": (64, {}),
    "inception_next_atto": (64, {}),
    "poolformer_s12": (64, {}),
    "focalnet_tiny_srf": (64, {}),
    "test_vit": (64, {"img_size": 64, **DROP}),
    "deit_tiny_distilled_patch16_224": (32, {"img_size": 32, "depth": 2}),
    "beit_base_patch16_224": (32, {"img_size": 32, "depth": 2, "embed_dim": 48}),
    "eva02_tiny_patch14_224": (42, {"img_size": 42, "depth": 2}),
    "cait_xxs24_224": (32, {"img_size": 32, "depth": 2}),
    "xcit_nano_12_p16_224": (64, {"depth": 2}),
    "swin_tiny_patch4_window7_224": (
        64,
        {"img_size": 64, "window_size": 4, "embed_dim": 24, "depths": (2, 2), "num_heads": (3, 6)},
    ),
    "swinv2_tiny_window8_256": (
        64,
        {"img_size": 64, "window_size": 4, "embed_dim": 24, "depths": (2, 2), "num_heads": (3, 6)},
    ),
    "pvt_v2_b0": (64, {}),
    "levit_128s": (64, {"img_size": 64}),
    "maxvit_pico_rw_256": (64, {"img_size": 64}),
    "mobilevit_xxs": (64, {}),
    "edgenext_xx_small": (64, {}),
    "efficientvit_b0": (64, {}),
    "eca_halonext26ts": (256, {}),
    "gmlp_ti16_224": (32, {"img_size": 32}),
    "test_mambaout": (64, {}),
}
TORCHVISION = {
    "alexnet": (64, {}),
    "squeezenet1_1": (64, {}),
    "googlenet": (64, {"init_weights": True}),
    "densenet121": (32, {}),
    "shufflenet_v2_x0_5": (64, {}),
    "mnasnet0_5": (64, {}),
    "efficientnet_b0": (64, {}),
    "swin_t": (64, {}),
}
FAMILIES = [*TIMM, *(f"torchvision.{name}" for name in TORCHVISION)]


def create_family(name):
    """Returns the model and the side of its images."""
    torch.manual_seed(0)
    if name in TIMM:
        side, options = TIMM[name]
        model = timm.create_model(name, num_classes=10, **options)
    else:
        side, options = TORCHVISION[name := name.removeprefix("torchvision.")]
        model = torchvision.models.get_model(name, num_classes=10, **options)
    # Layers that start at zero would hide whole branches.
    for tensor in model.parameters():
        if not tensor.any():
            tensor.detach().uniform_(0.05, 0.2)
    return model, side


def from_smp(name, **options):
    import segmentation_models_pytorch as smp

    return getattr(smp, name)("resnet18", encoder_weights=None, classes=3, **options)


def from_torchvision(name, **options):
    return torchvision.models.get_model(name, weights_backbone=None, num_classes=3, **options)


SEGMENTERS = {
    "smp Unet": lambda: from_smp("Unet"),
    "smp PSPNet": lambda: from_smp("PSPNet"),
    "smp FPN": lambda: from_smp("FPN"),
    "smp DeepLabV3Plus": lambda: from_smp("DeepLabV3Plus"),
    "torchvision LR-ASPP": lambda: from_torchvision("lraspp_mobilenet_v3_large"),
    "torchvision DeepLabV3": lambda: from_torchvision(
        "deeplabv3_mobilenet_v3_large", aux_loss=True
    ),
}
EXPORTED_SEGMENTER = ["model.name=model.pt2", "model.width=auto", "model.depth=auto"]
EXPORTED_SEGMENTER += ["data.image_size=auto", "data.window=auto"]
