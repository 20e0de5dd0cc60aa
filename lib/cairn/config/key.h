#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "cairn/config/config.h"

namespace cairn {

/// What a resume does when a key differs from the checkpoint's.
enum class OnResume : uint8_t {
  kFree,      ///< The weights do not depend on it.
  kReported,  ///< It describes the machine. The run goes on, but not bit for bit.
  kGuarded,   ///< It changes the run, so it needs --allow-changes.
  kFixed,     ///< The saved state would not fit.
};

/// What a task or a model must have for a key to apply to it. Each names its features, or single
/// keys, in its `own_keys`.
enum class Feature : uint8_t {
  kNone,  ///< The key applies to every task and model.
  kDropout,
  kDropPath,
  kWidth,
  kLatents,
  kOptionalNorm,
  kDetectorBackbone,
  kModelFile,
  kSquareImages,
  kImageTransform,
  kBoxTransform,
  kFrames,
  kClassScores,
  kOneClass,
  kLabelLists,
  kHardNegatives,
  kGridLoss,
  kNamedTensors,
  kLevels,
  kMasks,
  kTargets,
  kEncoder,
};

/// Other settings under which a key has no effect.
struct Exclusion {
  std::function<bool(const Config&)> holds;
  std::string run;  ///< Words for such a run, as in "a run with ema.warmup".
};

enum class ValueType : uint8_t { kBoolean, kInteger, kNumber, kBytes, kWord, kPath };

/// The numbers that a key accepts.
struct Range {
  double low = 0;
  double high = std::numeric_limits<double>::infinity();
  bool excludes_low = false;
  bool excludes_high = false;
};

/// The one declaration of a config key. Parsing, printing, the reference page, the refusal where it
/// does not apply, and what a resume or an export does with it all come from here.
struct Key {
  std::string name;  ///< With its section, as in "train.epochs".
  /// Other names by which files and `--set` may call it.
  std::vector<std::string> aliases;
  std::string meaning;  ///< One or two sentences for the reference page.
  OnResume on_resume = OnResume::kGuarded;
  Json default_value;
  bool required = false;

  Feature feature = Feature::kNone;
  std::optional<Exclusion> exclusion;
  /// If a run keeps the value that `auto` came to, this is the value for a new run.
  std::optional<Json> sticky;
  /// Whether trained weights mean something else under another value, so that it goes with them.
  bool describes_model = false;

  ValueType type = ValueType::kWord;
  bool is_list = false;
  bool may_be_list = false;          ///< It takes one value, or a list of them.
  bool is_map = false;               ///< From names to values of `type`.
  size_t list_length = 0;            ///< 0 allows any.
  Range range;                       ///< For numbers, and those in a list.
  std::vector<std::string> choices;  ///< For words. Empty if a table elsewhere has the names.
  bool may_be_null = false;
  bool may_be_auto = false;

  /// Read and write the member of the `Config` that was passed to `bind_keys`.
  std::function<Json()> get;
  std::function<void(const Json&)> set;

  bool is_default() const { return get() == default_value; }

  /// Whether `word` is its name or one of its aliases.
  bool is_called(const std::string& word) const {
    return word == name || std::ranges::count(aliases, word) > 0;
  }
};

/// Returns all keys in the order of the reference page, with the registered ones last. They read
/// and write `config`, and must not outlive it.
std::vector<Key> bind_keys(Config& config);

/// Returns the names of the keys that are for any of those features.
std::vector<std::string> keys_for(const std::vector<Feature>& features);

/// Throws `Error` if one of the names is no key's. `owner` is who has listed them.
void require_keys(const std::vector<std::string>& names, const std::string& owner);

/// Gives each sticky key that is at its default the value in `saved`, or else that of a new run.
void resolve_sticky_keys(Config& config, std::optional<Config> saved = std::nullopt);

/// Appends the keys of `register_key`, for `bind_keys`.
void bind_custom_keys(Config& config, std::vector<Key>& keys);

}  // namespace cairn
