#include <deque>

#include "cairn/config/key.h"
#include "cairn/config/key_builder.h"

namespace cairn {

std::vector<Key> bind_keys(Config& config) {
  using enum Feature;
  using enum OnResume;
  constexpr Range kPositive{.excludes_low = true};
  constexpr Range kBelowOne{.high = 1, .excludes_high = true};
  constexpr Range kUpToOne{.high = 1, .excludes_low = true};
  const Json null;

  std::deque<KeyBuilder> all;
  const auto key = [&all](const char* name, auto& member, const Json& default_value,
                          const char* meaning) -> KeyBuilder& {
    return all.emplace_back(name, member, default_value, meaning);
  };
  Config& c = config;

  const Exclusion with_letterbox{
      .holds = [](const Config& run) { return run.data.letterbox == true; },
      .run = "a run with data.letterbox"};
  const Exclusion without_letterbox{
      .holds = [](const Config& run) { return run.data.letterbox == false; },
      .run = "a run without data.letterbox"};
  const Exclusion without_bce{.holds = [](const Config& run) { return run.train.loss != "bce"; },
                              .run = "this train.loss"};
  const Exclusion without_clipping{.holds = [](const Config& run) { return !run.train.clip_grad; },
                                   .run = "a run without train.clip_grad"};
  const Exclusion with_ema_warmup{.holds = [](const Config& run) { return run.ema.warmup; },
                                  .run = "a run with ema.warmup"};
  const Exclusion with_warmup_prefix{
      .holds = [](const Config& run) { return run.schedule.warmup_prefix; },
      .run = "a run with schedule.warmup_prefix"};
  const Exclusion with_added_epochs{
      .holds = [](const Config& run) { return run.total_epochs() != run.train.epochs; },
      .run = "a run with schedule.warmup_prefix or schedule.cooldown_epochs"};
  const Exclusion without_end{.holds =
                                  [](const Config& run) {
                                    return run.schedule.name != "cosine" &&
                                           run.schedule.name != "linear";
                                  },
                              .run = "this schedule.name"};
  const Exclusion without_milestones{
      .holds = [](const Config& run) { return run.schedule.name != "multistep"; },
      .run = "this schedule.name"};
  const Exclusion without_momentum{
      .holds =
          [](const Config& run) {
            const OptimizerConfig& optimizer = run.optimizer;
            return (optimizer.name != "sgd" && optimizer.name != "momentum") ||
                   optimizer.momentum == 0;
          },
      .run = "this optimizer"};

  // clang-format off
  key("seed", c.seed, 1, "Decides the initial weights, the sample order, augmentation and dropout.");
  key("output", c.output, "runs/default", "The run folder, on a disk or as `s3://BUCKET/PREFIX`.").path().on_resume(kFree);
  key("device", c.device, "auto",
      "The kind of device to train on. `auto` means `cuda` if a GPU is usable, and otherwise `cpu`.")
      .one_of({"auto", "cpu", "cuda"}).on_resume(kFree);
  key("device_map", c.device_map, null,
      "The GPU of each local rank, counted among the visible ones. Null gives rank i GPU i.")
      .within(0, 127).on_resume(kFree);
  key("threads", c.threads, "auto",
      "The number of compute threads of each rank. `auto` means the checkpoint's number, or else "
      "`OMP_NUM_THREADS`, or else the rank's share of the cores.").within(1, 1024).on_resume(kFree);
  key("task", c.task, "classification",
      "What the model learns: `classification`, `multilabel`, `regression`, `segmentation`, `autoencoder`, "
      "`detection`, or `custom` for a job from Python. An exported model sets it.").on_resume(kFixed);
  key("trust", c.trust, null,
      "Python files that Cairn may run although only a checkpoint names them.").path().or_list(c.more_trust)
      .on_resume(kFree);

  key("model.name", c.model.name, "",
      "The architecture. The classifiers are `resnet18`, `resnet34`, `resnet50`, "
      "`mobilenetv3_large_100`, `vit_tiny_patch16_224`, `vit_small_patch16_224`, "
      "`vit_base_patch16_224`, `vit_large_patch16_224` and `smallnet` (for images of 28 to 32 pixels). "
      "The other tasks have "
      "`unet`, `conv_autoencoder`, `ssdlite_mobilenetv3`, and `yolov5n`, `yolov5s`, `yolov5m` and `yolov5l`. The path of a `.pt2` file is short for "
      "`exported` with that `model.script`, and the path of a `.pt` file for `torchscript`.").required().on_resume(kFixed);
  key("model.script", c.model.script, null,
      "The file of an `exported` or a `torchscript` model. Every node needs it.").path().on_resume(kFree)
      .only_for(kModelFile);
  key("model.script_hash", c.model.script_hash, "auto",
      "The checksum of `model.script`. Cairn fills it in, so that a resume notices a different "
      "file.");
  key("model.weights", c.model.weights, null,
      "Where a new run takes its weights from: `hf:OWNER/NAME`, a safetensors or PyTorch file, an "
      "exported folder, a checkpoint or a run folder. A resume does not need it.").path().on_resume(kFree);
  key("model.weights_hash", c.model.weights_hash, "auto",
      "The checksum of `model.weights`. Cairn fills it in, so that a resume notices other weights.");
  key("model.weights_ema", c.model.weights_ema, false,
      "Whether to take the moving average from `model.weights`, in place of the trained weights. "
      "Unless it is set, a run's `best` gives the weights that earned that place.")
      .on_resume(kFree);
  key("model.weights_prefix", c.model.weights_prefix, null,
      "Which weights to take from a `model.weights` file that holds several sets: the start of their "
      "names, such as `ema_model.`, or their key in a PyTorch file.").on_resume(kFree);
  key("model.head", c.model.head, "auto",
      "The module that is the head of the model. The rest is the backbone. `auto` means the module "
      "of the last parameter, or a detector's `head`, or an autoencoder's `decoder`.");
  key("model.dropout", c.model.dropout, 0.0,
      "The probability of dropout before the classifier.").within(kBelowOne).alias("model.drop")
      .only_for(kDropout);
  key("model.drop_path", c.model.drop_path, 0.0,
      "The probability that a sample skips the last residual block (stochastic depth). For earlier "
      "blocks it falls to 0.").within(kBelowOne).only_for(kDropPath);
  key("model.width", c.model.width, "auto",
      "The number of channels in the first stage of `smallnet`, `conv_autoencoder` or `unet`. `auto` means "
      "32, but 64 for `unet`.").within(1, 4096).on_resume(kFixed).only_for(kWidth).describes_model();
  key("model.depth", c.model.depth, "auto",
      "How many times `conv_autoencoder` halves the frame. `auto` halves it until no side is over 8"
      " pixels. For `unet` it is the number of the encoder's stages, and `auto` means all four.").within(1, 14).on_resume(kFixed).only_for(kLatents).describes_model();
  key("model.latent", c.model.latent, "auto",
      "How many numbers `conv_autoencoder` keeps of a frame. `auto` means 32.")
      .within(1, 65536).on_resume(kFixed).only_for(kLatents).describes_model();
  key("model.encoder", c.model.encoder, "auto",
      "The encoder of `unet`. `auto` means that of published `model.weights`, or else `resnet18`.")
      .one_of({"resnet18", "resnet34", "resnet50"}).on_resume(kFixed).only_for(kEncoder).describes_model().sticky();
  key("model.batch_norm", c.model.batch_norm, true,
      "Whether `smallnet` has BatchNorm. Without it, the convolutions have biases.")
      .on_resume(kFixed).only_for(kOptionalNorm).describes_model();
  key("model.bn_eps", c.model.bn_eps, 1e-5,
      "The term that SSDlite's BatchNorm adds to the variance. torchvision's weights set it to 0.001.")
      .within(kPositive).only_for(kDetectorBackbone).describes_model();
  key("model.reduced_tail", c.model.reduced_tail, false,
      "Whether the last stage of SSDlite's backbone has half of its channels. torchvision's weights set it.")
      .on_resume(kFixed).only_for(kDetectorBackbone).describes_model();

  key("data.train", c.data.train, "",
      "The training data, on a disk or in a bucket: class folders, a table, shards, an IDX file or "
      "CIFAR's files. The other tasks take frames or boxes, and any takes a Python dataset as `FILE.py:NAME`. The "
      "data may move during a run, but its contents may not change.").path().or_list(c.data.more_train).required().on_resume(kFree);
  key("data.val", c.data.val, null,
      "The validation data, in any of the formats of `data.train`. Null trains without validation.")
      .path().or_list(c.data.more_val).on_resume(kFree);
  key("data.images", c.data.images, null,
      "The folder of the images that a table, a list or COCO's JSON in `data.train` names. Null looks "
      "in the usual places.").path().on_resume(kFree);
  key("data.labels", c.data.labels, null,
      "The folder of the masks, or of the YOLO or VOC label files, for `data.train`. Null looks in the usual places.")
      .path().on_resume(kFree);
  key("data.val_images", c.data.val_images, null, "The same as `data.images`, for `data.val`.")
      .path().on_resume(kFree);
  key("data.val_labels", c.data.val_labels, null, "The same as `data.labels`, for `data.val`.")
      .path().on_resume(kFree);
  key("data.class_names", c.data.class_names, null,
      "A file that names numbered classes, or gives named ones their order and confirms them. It has a name on "
      "each line, or is YAML with `names`.").path().on_resume(kFree);
  key("data.image_column", c.data.image_column, null,
      "The column of a table or a Parquet file that has the images, or the extension that they have in "
      "a tar file. Null goes by the usual names.").on_resume(kFree).sticky();
  key("data.label_column", c.data.label_column, null,
      "The same for the labels. A list names a table's columns of zeros and ones, one for each class, or those of a "
      "regression's targets. In a tar "
      "file, `json:NAME` is that field of each sample's JSON.").or_list(c.data.more_label_columns)
      .on_resume(kFree).sticky();
  key("data.label_separator", c.data.label_separator, null,
      "The character between an image's classes in a `multilabel` table or shard. Null means the semicolon, "
      "bar or comma that the labels have.").on_resume(kFree).only_for(kLabelLists).sticky();
  key("data.uncertain_label", c.data.uncertain_label, null,
      "What a -1 counts as in a column of zeros and ones. Null refuses it.").within(0, 1).on_resume(kFree);
  key("data.split_column", c.data.split_column, "auto",
      "The column of a table that puts each row into the training, validation or test data, or `none`. `auto` "
      "finds one such as `split` or `is_valid`.").on_resume(kFree).sticky();
  key("data.val_rows", c.data.val_rows, "auto",
      "Which rows of a table with a split column are scored. `auto` means `val`, or `test` if there are no "
      "such rows.").one_of({"val", "test"}).on_resume(kFree).sticky();
  key("data.group_column", c.data.group_column, null,
      "The column of a table or of shards that says which images belong together, such as a patient's. No "
      "group is both trained on and scored.").on_resume(kFree);
  key("data.encoding", c.data.encoding, null,
      "The encoding of tables, lists and label files, such as `Windows-1252`, `GBK` or `Shift_JIS`. Null "
      "means UTF-8. A file's byte-order mark or XML declaration comes first.").on_resume(kFree);
  key("data.delimiter", c.data.delimiter, null,
      "The character between the columns of a table. Null means the tab, semicolon, comma or bar that most "
      "lines have.").on_resume(kFree).sticky();
  key("data.val_split", c.data.val_split, null,
      "The fraction of `data.train` that is held out for validation, in place of `data.val`.")
      .within({.high = 1, .excludes_low = true, .excludes_high = true});
  key("data.split_by", c.data.split_by, "auto",
      "What `data.val_split` keeps together. `group` is copies, augmented versions and the groups of "
      "`data.group_column`. `series` adds names that differ only in their last number, and `folder` each "
      "folder. `name` and `position` take single images, and the second an exact share of each class. `auto` "
      "chooses among the first three.").one_of({"group", "series", "folder", "name", "position"}).sticky();
  key("data.fold", c.data.fold, null,
      "The fold that is held out for cross-validation, from 0. `data.val_split` is one over their number.")
      .within(0, 999);
  key("data.val_copies", c.data.val_copies, "auto",
      "Whether to `drop` or `keep` training images that are copies of validation images. `auto` drops them, "
      "but refuses if they are most of the validation data.").one_of({"drop", "keep"}).on_resume(kFree).sticky();
  key("data.split_seed", c.data.split_seed, 0,
      "The seed that chooses the images of `data.val_split`. They do not depend on `seed`.");
  key("data.sampler", c.data.sampler, "shuffle",
      "The order of the training samples. `shuffle` is a new random order in each epoch, and "
      "`balanced` draws each class equally often. A program of your own can register other samplers.");
  key("data.shuffle_window", c.data.shuffle_window, "auto",
      "How much of the shards is shuffled together. About twice as much is kept in memory. `auto` "
      "means 256 blocks, which is 256 MiB of tar files, and at most 1 GiB.").bytes();
  key("data.extensions", c.data.extensions, "auto",
      "The file extensions that count as images in class folders. `auto` means the checkpoint's "
      "list, or else the extensions of JPEG, PNG, WebP, BMP, TIFF and NumPy.").on_resume(kFree)
      .sticky({"jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "tif", "tiff", "npy"});
  key("data.bad_images", c.data.bad_images, "fail",
      "What happens when an image cannot be decoded. `skip` names the image, trains on another in "
      "its place, and leaves it out of the scores.").one_of({"fail", "skip"}).on_resume(kFree);
  key("data.reduced_decoding", c.data.reduced_decoding, "auto",
      "Whether a JPEG's training crop is decoded at a half, a quarter or an eighth of its size, as "
      "long as that leaves 1.5 times `image_size`. `auto` means the checkpoint's choice, or else "
      "true.").on_resume(kReported).sticky(true);
  key("data.image_size", c.data.image_size, "auto",
      "The side of the model's input, or its width and height. `auto` is an exported model's or an IDX file's own "
      "size, or else 224 (32 for `smallnet`, 320 for SSDlite and 640 for YOLOv5). Segmentation and regression keep "
      "the size of images of up to 256 pixels.").within(8, 4096).length(2).or_list(c.data.more_image_size)
      .alias("data.img_size").only_for(kSquareImages).describes_model();
  key("data.window", c.data.window, "auto",
      "The width and height of the windows in which segmentation scores and predicts an image. `auto` means an "
      "exported model's size, or else that of the largest training images, up to 512.").length(2).within(8, 4096)
      .only_for(kMasks).describes_model();
  key("data.frame_size", c.data.frame_size, "auto",
      "The width and height to which an autoencoder's frames are stretched. `auto` means the size "
      "of the first training frame.").length(2).within(1, 16384).on_resume(kFixed)
      .only_for(kFrames).describes_model();
  key("data.downsample", c.data.downsample, 1,
      "The number by which both sides of `data.frame_size` are divided, rounding up.")
      .within(1, 1024).on_resume(kFixed).only_for(kFrames).describes_model();
  key("data.channels", c.data.channels, "auto",
      "The channels of the model's input. `auto` means 3 for grey and RGB images, and otherwise as many as the files "
      "have. An autoencoder takes 1 or 3, and its `auto` means 1 if 16 evenly spread frames are all grey.")
      .within(1, 1024).on_resume(kFixed).only_for(kFrames).describes_model().sticky();
  key("data.float_levels", c.data.float_levels, "auto",
      "Whether images are read and augmented as floats, which loses nothing, or else as 8-bit RGB. `auto` means true "
      "for more than 8 bits, or for other than three channels.").only_for(kLevels).describes_model().sticky();
  key("data.white_level", c.data.white_level, "auto",
      "The value that stands for white in an HDF5 file, or in a PNG, TIFF or NumPy file of more than 8 bits. "
      "`auto` means 1 for floats, 65535 for unsigned 16-bit integers, and otherwise 255.").within(kPositive)
      .describes_model();
  key("data.crop_pct", c.data.crop_pct, "auto",
      "The fraction of the short side that the centre crop keeps. `auto` means 1 for an "
      "`image_size` of up to 64, and 0.875 for a larger one.").within(0.25, 1)
      .only_for(kImageTransform).describes_model();
  key("data.letterbox", c.data.letterbox, "auto",
      "Whether a detector's images keep their shape, on a grey square. Otherwise they are stretched. `auto` "
      "means true for YOLOv5.").only_for(kBoxTransform).describes_model();
  key("data.max_boxes", c.data.max_boxes, "auto",
      "The most boxes of one sample that YOLOv5's loss takes. The smallest are left out. `auto` leaves "
      "room for all boxes of any training sample.").within(1, 100000).only_for(kGridLoss);
  key("data.interpolation", c.data.interpolation, "bilinear", "The antialiased resizing filter.")
      .one_of({"bilinear", "bicubic"}).describes_model();
  key("data.mean", c.data.mean, {0.485, 0.456, 0.406},
      "The values that are subtracted from the channels, on a scale on which white is 1.")
      .within(-1e30, 1e30).only_for(kSquareImages);
  key("data.std", c.data.std, {0.229, 0.224, 0.225},
      "The values by which the channels are divided after `data.mean` is subtracted.")
      .within(kPositive).only_for(kSquareImages);
  key("data.normalise", c.data.normalise, "auto",
      "Whether `data.mean` and `data.std` are as `given`, or are `measured` on the training images and saved. `auto` "
      "measures them for `data.float_levels`, unless you set them.").one_of({"given", "measured"}).only_for(kLevels)
      .describes_model().sticky();
  key("data.mask_values", c.data.mask_values, "auto",
      "The number or the colour that stands for each class in the masks, as in `[0, 128, 255]` or `[\"#000000\", "
      "\"#ff0000\"]`. `auto` means class numbers, or 0 and 255, or the colours in the file that names the classes.")
      .only_for(kMasks).sticky();
  key("data.ignore_values", c.data.ignore_values, "auto",
      "The numbers or colours of the pixels that are neither learnt nor scored. `[others]` is all that are no class. "
      "`auto` means 255, unless that is a class.").only_for(kMasks).sticky();
  key("data.target_mean", c.data.target_mean, "auto",
      "What is subtracted from each target of a regression. `auto` means its mean in the training data.")
      .within(-1e38, 1e38).only_for(kTargets).describes_model().sticky();
  key("data.target_std", c.data.target_std, "auto",
      "What each target is then divided by. `auto` means its standard deviation.").within(kPositive)
      .only_for(kTargets).describes_model().sticky();
  key("data.cache", c.data.cache, null,
      "A folder on each node's own disk, in which images are kept once they are decoded and shrunk.")
      .path().on_resume(kFree);
  key("data.cache_side", c.data.cache_side, "auto",
      "The short side to which images are shrunk before random crops are taken, whether or not they"
      " are cached. `auto` means the checkpoint's value. In a new run it means 8/7 of `image_size` "
      "with a cache (3/2 for detection), and no shrinking without one.").within(8, 8192)
      .only_for(kSquareImages).unless(with_letterbox).sticky();
  key("data.workers", c.data.workers, "auto",
      "The number of loader threads of each rank, and of processes for a Python dataset. `auto` means the rank's share "
      "of the cores, up to 32. With 0, a batch is loaded only when it is needed.").within(0, 256).on_resume(kFree);
  key("data.prefetch", c.data.prefetch, 3,
      "How many micro-batches are loaded ahead of the one in use. A Python dataset adds one for each worker after the "
      "first.").within(1, 256).on_resume(kFree);
  key("data.timeout_s", c.data.timeout_s, 60.0,
      "A worker that spends this long on one sample of a Python dataset is replaced by one that has twice as long.")
      .within(kPositive).on_resume(kFree);
  key("data.prepared", c.data.prepared, false,
      "Whether a Python dataset gives images of floats, which the model gets as they are. Cairn fills it in.")
      .only_for(kClassScores).describes_model();
  key("data.padding", c.data.padding, Json::object(),
      "The values with which tensors that vary in size are filled up to the largest in their micro-batch, as in "
      "`{input_ids: 0, labels: -100}`.").within(-1e9, 1e9).only_for(kNamedTensors);
  key("data.collate", c.data.collate, null,
      "A Python function, as `FILE.py:NAME`, that turns a list of items into the model's batch.").path()
      .on_resume(kFree).only_for(kNamedTensors);

  key("augment.crop", c.augment.crop, "auto",
      "How training images are cropped. `none` crops as validation does. `auto` means `padded` for "
      "an `image_size` of up to 64, and `random_resized` for a larger one, unless the keys of only one of them are set.")
      .one_of({"random_resized", "padded", "none"}).sticky();
  key("augment.scale", c.augment.scale, {0.08, 1.0},
      "The smallest and the largest fraction of the image's area that a `random_resized` crop has.")
      .length(2).within(kUpToOne).only_for(kSquareImages).unless(with_letterbox);
  key("augment.ratio", c.augment.ratio, {0.75, 4.0 / 3},
      "The smallest and the largest ratio of width to height that a `random_resized` crop has.")
      .length(2).within(0.01, 100).only_for(kSquareImages).unless(with_letterbox);
  key("augment.padding", c.augment.padding, 4,
      "The most pixels by which a `padded` crop shifts the image over a black background.")
      .within(0, 4096).only_for(kImageTransform);
  key("augment.flip", c.augment.flip, "auto",
      "The probability of a horizontal flip. `auto` means 0.5, but 0 for an autoencoder and for regression.")
      .within(0, 1).alias("augment.hflip");
  key("augment.vflip", c.augment.vflip, 0.0, "The probability of a vertical flip.").within(0, 1)
      .only_for(kSquareImages);
  key("augment.repeats", c.augment.repeats, 1,
      "How many times in a row each sample comes, each time augmented anew. An epoch keeps its length, "
      "so it sees fewer different images.").within(1, 1024).alias("augment.aug_repeats");
  key("augment.random_interpolation", c.augment.random_interpolation, false,
      "Whether each crop and warp uses bilinear or bicubic filtering at random, in place of "
      "`data.interpolation`.").only_for(kSquareImages).unless(with_letterbox);
  key("augment.rand_ops", c.augment.rand_ops, 0,
      "How many of RandAugment's 15 operations are drawn for each image. Each is applied with a "
      "probability of 0.5.").within(0, 16).only_for(kImageTransform);
  key("augment.rand_magnitude", c.augment.rand_magnitude, 9.0,
      "The strength of RandAugment's operations.").within(0, 10).only_for(kImageTransform);
  key("augment.rand_mstd", c.augment.rand_mstd, 0.5,
      "The standard deviation of `augment.rand_magnitude`.")
      .within(0, 10).only_for(kImageTransform);
  key("augment.rand_increasing", c.augment.rand_increasing, false,
      "Whether RandAugment uses the operations that all grow with the magnitude, as timm's `inc1` "
      "does.").only_for(kImageTransform);
  key("augment.color_jitter", c.augment.color_jitter, 0.0,
      "The largest fraction by which brightness, contrast and saturation each change.").within(0, 1)
      .only_for(kSquareImages);
  key("augment.hue", c.augment.hue, 0.0,
      "The largest fraction of the colour circle by which the hue turns.").within(0, 0.5).only_for(kImageTransform);
  key("augment.erase", c.augment.erase, 0.0,
      "The probability that a random rectangle of the image is filled with noise.")
      .within(0, 1).alias("augment.reprob").only_for(kImageTransform);
  key("augment.mixup", c.augment.mixup, 0.0, "Mixup's alpha. 0 turns it off.").within(0, 100)
      .only_for(kClassScores);
  key("augment.cutmix", c.augment.cutmix, 0.0, "CutMix's alpha. 0 turns it off.").within(0, 100)
      .only_for(kClassScores);
  key("augment.mixup_prob", c.augment.mixup_prob, 1.0,
      "The probability that a micro-batch gets Mixup or CutMix.")
      .within(0, 1).only_for(kClassScores);
  key("augment.mixup_switch_prob", c.augment.mixup_switch_prob, 0.5,
      "The probability of choosing CutMix when both Mixup and CutMix are on.")
      .within(0, 1).only_for(kClassScores);
  key("augment.mixup_off_epoch", c.augment.mixup_off_epoch, null,
      "The number of epochs after which Mixup and CutMix stop.").within(1, 1e6).only_for(kClassScores);
  key("augment.mosaic", c.augment.mosaic, 0.0,
      "The probability that a letterboxed sample is put together with three other images.").within(0, 1)
      .only_for(kBoxTransform).unless(without_letterbox);
  key("augment.mosaic_off_epochs", c.augment.mosaic_off_epochs, 0,
      "The number of epochs at the end of the run that have no mosaic.").within(0, 1e6)
      .only_for(kBoxTransform).unless(without_letterbox);
  key("augment.zoom", c.augment.zoom, 0.0,
      "The largest fraction by which a letterboxed or a segmented sample grows or shrinks. YOLOv5 calls it `scale`.")
      .within(kBelowOne).only_for(kBoxTransform).unless(without_letterbox);
  key("augment.translate", c.augment.translate, 0.0,
      "The largest fraction of its side by which a letterboxed sample is shifted.").within(0, 0.5)
      .only_for(kBoxTransform).unless(without_letterbox);
  key("augment.degrees", c.augment.degrees, 0.0,
      "The largest angle by which a sample is rotated. A detector needs `data.letterbox` for it.").within(0, 180)
      .only_for(kBoxTransform).unless(without_letterbox);
  key("augment.hsv", c.augment.hsv, {0.0, 0.0, 0.0},
      "The largest fractions by which the hue, the saturation and the value of a detector's images change.")
      .length(3).within(0, 1).only_for(kBoxTransform);

  key("train.epochs", c.train.epochs, 10,
      "The number of passes over the training data. A short last batch is dropped from each. Unless it is "
      "set, segmentation and regression make more passes over a small dataset.")
      .within(1, 1e6);
  key("train.max_steps", c.train.max_steps, null,
      "The number of steps, in place of `train.epochs`. The schedule spans them, and the last one is validated.")
      .within(1, 1e12).unless(with_added_epochs);
  key("train.freeze_epochs", c.train.freeze_epochs, 0,
      "The number of epochs in which only the head trains. The backbone's weights and BatchNorm "
      "statistics do not change during them.").within(0, 1e6);
  key("train.patience", c.train.patience, null,
      "The number of epochs without a better score after which the run finishes early. Frozen "
      "epochs, the warmup and the epochs before the first score above 0 do not count.")
      .within(1, 1e6).on_resume(kFree);
  key("train.best_metric", c.train.best_metric, "auto",
      "The validation score that chooses `best` and drives `train.patience`, such as `f1` or `loss`. With "
      "the prefix `ema_`, only the EMA's counts. `auto` means `top1`, `map`, `r2`, `miou`, `psnr`, `map50_95` or `loss`, by the task.")
      .on_resume(kFree).alias("train.eval_metric");
  key("train.higher_is_better", c.train.higher_is_better, "auto",
      "The direction of `train.best_metric`, for a score of your own that does not state one.").on_resume(kFree)
      .only_for(kNamedTensors);
  key("train.metrics", c.train.metrics, Json::object(),
      "Scores of the whole validation, each a Python function or a torchmetrics object, as in "
      "`{auc: \"job.py:auc\"}`.").path().on_resume(kFree).only_for(kNamedTensors);
  key("train.global_batch", c.train.global_batch, 128,
      "The number of samples in one optimizer step, over all ranks. Unless it is set, segmentation has 8 and "
      "regression 32.").within(1, 1e7);
  key("train.micro_batch", c.train.micro_batch, "auto",
      "The most samples in one forward pass. `auto` is the largest that fits, up to a rank's share of "
      "the global batch, but at least 8 with BatchNorm. A run keeps its size.").within(1, 1e7).on_resume(kFree);
  key("train.val_batch", c.train.val_batch, "auto",
      "The most samples in one forward pass of validation. `auto` means the micro-batch size.")
      .within(1, 1e7).on_resume(kFree).alias("train.validation_batch_size");
  key("train.precision", c.train.precision, "fp32",
      "The precision of the forward pass. The weights and the optimizer's state are always fp32.")
      .one_of({"fp32", "bf16", "fp16"});
  key("train.tf32", c.train.tf32, "convolutions",
      "Where a GPU from Ampere on may round fp32 inputs to TF32's 10 bits, which is faster. `all` adds "
      "matrix products, and `none` is true fp32.").one_of({"convolutions", "all", "none"}).on_resume(kReported);
  key("train.label_smoothing", c.train.label_smoothing, 0.0,
      "The fraction of the target that is spread over all classes. Validation uses no smoothing.")
      .within(kBelowOne).alias("train.smoothing").only_for(kClassScores);
  key("train.loss", c.train.loss, "cross_entropy",
      "A classifier's loss in training. `bce` is timm's binary cross-entropy. Validation reports the "
      "cross-entropy. Regression has `mse`, which is its default, `l1` and `huber`.")
      .one_of({"cross_entropy", "bce", "mse", "l1", "huber"}).only_for(kOneClass);
  key("train.dice_weight", c.train.dice_weight, 0.0,
      "The factor with which segmentation adds each image's Dice loss to the cross-entropy.").within(0, 1000)
      .only_for(kMasks);
  key("train.bce_threshold", c.train.bce_threshold, null,
      "With `bce`, a target above this becomes 1 and any other 0, after smoothing and mixing.").within(kBelowOne)
      .only_for(kOneClass).unless(without_bce);
  key("train.bce_sum", c.train.bce_sum, false, "Whether `bce` sums over the classes, in place of their mean.")
      .only_for(kOneClass).unless(without_bce);
  key("train.class_weights", c.train.class_weights, Json::object(),
      "The weights of the named classes in the loss, as in `{bee: 19}`. Other classes have 1.").within(kPositive)
      .only_for(kClassScores);
  key("train.balance_classes", c.train.balance_classes, false,
      "Whether the loss weights each class by how rare it is in the training data.")
      .only_for(kClassScores);
  key("train.loss_gains", c.train.loss_gains, {0.05, 1.0, 0.5},
      "The factors on the boxes, the objectness and the classes in YOLOv5's loss.").length(3)
      .only_for(kGridLoss);
  key("train.empty_negatives", c.train.empty_negatives, "auto",
      "How many anchors of an image without objects count in SSD's loss. `auto` means the checkpoint's "
      "number, or else 12.").within(0, 1e6).only_for(kHardNegatives).sticky();
  key("train.clip_grad", c.train.clip_grad, null,
      "The limit to which gradients are clipped, in the way of `train.clip_mode`.").within(kPositive);
  key("train.clip_mode", c.train.clip_mode, "norm",
      "What `train.clip_grad` limits: the `norm` of the whole gradient, each `value`, or with `agc` the "
      "ratio of each unit's gradient to its weights, outside the head.").one_of({"norm", "value", "agc"})
      .unless(without_clipping);
  key("train.deterministic", c.train.deterministic, true,
      "Use only deterministic kernels. Without it, runs on a GPU do not repeat bit for bit.")
      .on_resume(kReported);
  key("train.own_kernels", c.train.own_kernels, true,
      "On the CPU, use Cairn's kernels where they are faster than LibTorch's. If it is false, an exported "
      "model runs exactly as it was saved, on any device.").on_resume(kReported);
  key("train.gpu_kernels", c.train.gpu_kernels, "auto",
      "Whether a GPU uses Cairn's fused kernels. `auto` means the checkpoint's choice, or else "
      "false, because they have not run on a GPU.").on_resume(kReported).sticky(false);
  key("train.cuda_graphs", c.train.cuda_graphs, false,
      "Replay mixing, forward and backward as a CUDA graph, and with `train.gpu_kernels` the update "
      "too. This has not run on a GPU.").on_resume(kReported);
  key("train.reproducible", c.train.reproducible, "auto",
      "`any-layout` adds the gradients in the order of the micro-batches, which gives the same bits on any "
      "number of ranks. `same-layout` uses an all-reduce. `auto` means the checkpoint's choice, or else "
      "`any-layout`.").one_of({"same-layout", "any-layout"}).on_resume(kReported).sticky("any-layout");
  key("train.time_limit_minutes", c.train.time_limit_minutes, null,
      "How long after its launch the run saves and exits with 75, as it does on a signal.")
      .within(kPositive).on_resume(kFree);
  key("train.max_skipped_steps", c.train.max_skipped_steps, 20,
      "The number of non-finite steps in a row after which the run fails. Steps that halve a loss "
      "scale above 1 do not count.").within(1, 1e9).on_resume(kFree);

  key("optimizer.name", c.optimizer.name, "auto",
      "`sgd` (Nesterov), `momentum` (classical), `adam`, `adamw`, `lamb`, `muon` or `rmsproptf`, named as in timm. "
      "`auto` follows the model, but is `sgd` if a rate, a momentum or a weight decay is set.").on_resume(kFixed);
  key("optimizer.lr", c.optimizer.lr, "auto",
      "The peak learning rate. `auto` follows the model and the optimizer, and so then do the warmup and the "
      "clipping unless they are set.");
  key("optimizer.backbone_lr_scale", c.optimizer.backbone_lr_scale, 1.0,
      "A factor on the learning rate of every parameter outside the head.");
  key("optimizer.lr_scales", c.optimizer.lr_scales, Json::object(),
      "Factors on the learning rates of the named modules or parameters, as in `{layer1: 0.1, "
      "layer4.1: 0.5}`. They replace `backbone_lr_scale` for those parameters. If several names "
      "match, the longest counts.");
  key("optimizer.layer_decay", c.optimizer.layer_decay, null,
      "A factor on the learning rate for each block that lies between a parameter and the head, as in timm.")
      .within(kUpToOne);
  key("optimizer.weight_decay", c.optimizer.weight_decay, 0.0,
      "The weight decay. It does not apply to biases, to tensors of fewer than two dimensions, or "
      "to a ViT's tokens.");
  key("optimizer.momentum", c.optimizer.momentum, 0.9,
      "The momentum of every optimizer except `adam`, `adamw` and `lamb`.").within(kBelowOne);
  key("optimizer.betas", c.optimizer.betas, "auto",
      "The decay rates of the two moments of `adam`, `adamw` and `lamb`, and of `muon` for what it leaves to "
      "AdamW. `auto` means 0.9 and 0.999, but 0.9 and 0.95 for `muon`.").length(2).within(kBelowOne);
  key("optimizer.eps", c.optimizer.eps, "auto",
      "The term that keeps the denominator above 0. `auto` means 1e-8 for `adam` and `adamw`, 1e-6 for `lamb`, 1e-7 for `muon` and 1e-10 for "
      "`rmsproptf`.").within(kPositive);

  key("schedule.name", c.schedule.name, "cosine",
      "The learning-rate schedule: `cosine`, `linear`, `step`, `multistep`, `constant` or `onecycle`.");
  key("schedule.update", c.schedule.update, "step",
      "How often the learning rate moves. timm's default is `epoch`.").one_of({"step", "epoch"});
  key("schedule.warmup_epochs", c.schedule.warmup_epochs, 0.0, "The length of the linear warmup.");
  key("schedule.warmup_steps", c.schedule.warmup_steps, 0,
      "The least number of steps in the warmup, however short `schedule.warmup_epochs` is.").within(0, 1e9)
      .unless(with_warmup_prefix);
  key("schedule.warmup_lr", c.schedule.warmup_lr, 1e-5,
      "The learning rate at which the warmup starts.");
  key("schedule.warmup_bias_lr", c.schedule.warmup_bias_lr, null,
      "The learning rate at which the warmup of biases starts. Null means `schedule.warmup_lr`.");
  key("schedule.warmup_momentum", c.schedule.warmup_momentum, null,
      "The momentum with which `sgd` or `momentum` starts the warmup. Null keeps it constant.").within(kBelowOne)
      .unless(without_momentum);
  key("schedule.warmup_blend", c.schedule.warmup_blend, false,
      "Whether the warmup moves in every step, towards the rate that the schedule has by then, as in "
      "YOLOv5. Otherwise it rises towards `optimizer.lr`, as in timm.").unless(with_warmup_prefix);
  key("schedule.warmup_prefix", c.schedule.warmup_prefix, false,
      "Whether the warmup's epochs come before those of `train.epochs`, so that the decay starts when the "
      "warmup ends.");
  key("schedule.cooldown_epochs", c.schedule.cooldown_epochs, 0,
      "The number of epochs at `schedule.min_lr` that follow the `cosine` or the `linear` schedule.").within(0, 1e6)
      .unless(without_end);
  key("schedule.min_lr", c.schedule.min_lr, 0.0,
      "The learning rate at which the `cosine` or the `linear` schedule ends.");
  key("schedule.decay_epochs", c.schedule.decay_epochs, 30.0,
      "The number of epochs between two decays of the `step` schedule.").within(kPositive);
  key("schedule.milestones", c.schedule.milestones, null,
      "The epochs, counted from 1, from which on the `multistep` schedule has decayed once more.")
      .alias("schedule.decay_milestones").unless(without_milestones);
  key("schedule.decay_rate", c.schedule.decay_rate, 0.1,
      "The factor of each decay of the `step` and `multistep` schedules.").within(kUpToOne);
  key("schedule.pct_start", c.schedule.pct_start, 0.3,
      "The fraction of the run in which the `onecycle` schedule rises from 1/25 of its peak to the "
      "peak.").within(kBelowOne);
  key("schedule.noise", c.schedule.noise, null,
      "The fractions of the run between which the learning rate is multiplied by random noise, as "
      "in timm.").length(2).within(0, 1).alias("schedule.lr_noise");

  key("ema.decay", c.ema.decay, null,
      "The decay of the exponential moving average (EMA) of the weights. Null keeps no average.")
      .within(kBelowOne);
  key("ema.warmup", c.ema.warmup, false,
      "Whether the EMA's decay starts low and rises, so that early weights fade sooner.");
  key("ema.ramp_steps", c.ema.ramp_steps, null,
      "The decay after n steps is `ema.decay` times 1 - exp(-n / this), as in YOLOv5. Null has no such ramp.")
      .within(kPositive).unless(with_ema_warmup);
  key("ema.on_host", c.ema.on_host, false,
      "Whether the EMA is kept in host memory. That saves GPU memory and slows each step.")
      .on_resume(kReported);

  key("scaler.initial_scale", c.scaler.initial_scale, 65536.0,
      "The first loss scale of an fp16 run. A resume uses the saved scale.")
      .within(1, 1e30).on_resume(kFree);
  key("scaler.growth_interval", c.scaler.growth_interval, 2000,
      "The number of finite steps in a row after which fp16's loss scale doubles. An overflow "
      "halves it.").within(1, 1e9);

  key("checkpoint.every_steps", c.checkpoint.every_steps, 500,
      "Save at multiples of this step. 0 turns it off.").on_resume(kFree);
  key("checkpoint.every_minutes", c.checkpoint.every_minutes, 15.0,
      "Save when this long has passed since the last save. 0 turns it off.").on_resume(kFree);
  key("checkpoint.keep", c.checkpoint.keep, 3,
      "How many of the newest checkpoints stay. The best one stays as well.")
      .within(1, 1e9).on_resume(kFree);
  key("checkpoint.max_failures", c.checkpoint.max_failures, 10,
      "The run fails when this many routine saves in a row have failed. Until then each gives a "
      "warning, and is made again.")
      .within(1, 1e9).on_resume(kFree);
  key("checkpoint.max_outage_minutes", c.checkpoint.max_outage_minutes, 60,
      "The run fails when a bucket has been out for this long. Until then it trains on, or waits for its data.")
      .within(0, 1e9).on_resume(kFree);
  key("checkpoint.grace_period_s", c.checkpoint.grace_period_s, 30.0,
      "The seconds between a signal to stop and the end of the machine. Cairn plans a stop to fit them, and "
      "saves more often if a save would not.").within(0, 1e6).on_resume(kFree);
  key("checkpoint.background", c.checkpoint.background, true,
      "Whether checkpoints are written from a snapshot in host memory while training goes "
      "on. If the snapshot does not fit, training waits for each save.").on_resume(kFree);

  key("checkpoint.pinned", c.checkpoint.pinned, false,
      "Whether the snapshot is kept in pinned memory and filled on a side stream. This has not run "
      "on a GPU.").on_resume(kFree);

  key("memory.limit", c.memory.limit, null,
      "The most memory for one rank's tensors on its device. Null is the rank's share of what is free.")
      .bytes().on_resume(kFree);
  key("memory.limit_by_rank", c.memory.limit_by_rank, null,
      "Limits for ranks 0, 1 and so on, in place of `memory.limit`.").bytes().on_resume(kFree);
  key("memory.activation_checkpointing", c.memory.activation_checkpointing, "auto",
      "Whether each block keeps only its input and runs again in the backward pass. This saves memory and "
      "changes no bit. `auto` turns it on when memory is short.").on_resume(kFree).alias("memory.grad_checkpointing");
  key("memory.shard_state", c.memory.shard_state, "auto",
      "Whether each of several ranks keeps only its share of the optimizer's state and the EMA. This changes "
      "no bit, but a rank that dies then costs the steps since the last checkpoint. `auto` turns it on only if "
      "the run would not fit otherwise.").on_resume(kFree);

  key("dist.backend", c.dist.backend, "auto",
      "The library that exchanges gradients. `auto` means `nccl` if each rank has its own GPU, and "
      "otherwise `gloo`.").one_of({"auto", "gloo", "nccl"}).on_resume(kReported);
  key("dist.bucket_mb", c.dist.bucket_mb, 25.0,
      "The size of a gradient bucket in MiB. Each bucket is summed as a whole.")
      .within({.high = 4096, .excludes_low = true}).on_resume(kReported);
  key("dist.timeout_s", c.dist.timeout_s, 600.0,
      "The longest wait for other ranks, joining included. A launched rank that makes no progress "
      "for this long counts as frozen.").within(1, 1e6).on_resume(kFree);
  key("dist.silence_s", c.dist.silence_s, 20.0,
      "One of several ranks counts as lost if it gives no sign of life for this long. A rank that is only slow "
      "still gives one.").within(1, 1e6).on_resume(kFree);

  key("log.every_steps", c.log.every_steps, 10,
      "The number of steps between progress lines when the output is not a terminal. "
      "`metrics.jsonl` has every step.").within(1, 1e9).on_resume(kFree);
  key("log.tensorboard", c.log.tensorboard, true, "Write event files to `tensorboard/` in the run folder.")
      .on_resume(kFree);
  key("log.mlflow_experiment", c.log.mlflow_experiment, null,
      "The experiment under which the run is logged to the MLflow server in `MLFLOW_TRACKING_URI`.")
      .on_resume(kFree);
  // clang-format on

  std::vector<Key> keys;
  keys.reserve(all.size());
  for (const KeyBuilder& builder : all) keys.push_back(builder.key());
  bind_custom_keys(config, keys);
  return keys;
}

}  // namespace cairn
