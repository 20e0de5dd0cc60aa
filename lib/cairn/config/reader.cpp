#include "cairn/config/reader.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>

#include "cairn/config/key.h"
#include "cairn/config/migration.h"
#include "cairn/config/value.h"
#include "cairn/config/yaml.h"
#include "cairn/core/text_file.h"

namespace cairn {
namespace {

constexpr uint64_t kMaxConfigBytes = 256 << 10;
constexpr int kMaxConfigFiles = 32;
constexpr int kMaxMerges = 256;

/// Writes YAML nodes into a config, key by key.
class Assigner {
 public:
  /// The origins of a file's keys have their lines. A run's own config.yaml may be from any
  /// release.
  enum class Kind : uint8_t { kValue, kFile, kStoredFile };

  Assigner(Config& config, std::string source, Kind kind = Kind::kValue)
      : config_(config), keys_(bind_keys(config)), source_(std::move(source)), kind_(kind) {}

  const Key* find(const std::string& name) const {
    const auto key =
        std::ranges::find_if(keys_, [&](const Key& one) { return one.is_called(name); });
    return key == keys_.end() ? nullptr : &*key;
  }

  std::string origin_of(const YAML::Node& node) const {
    return kind_ != Kind::kValue ? cat(source_, ":", node.Mark().line + 1) : source_;
  }

  /// `prefix` is empty or ends in a dot.
  void assign_map(const std::string& prefix, const YAML::Node& map) {
    // What `<<` merges comes first, so that the map's own keys win.
    for (const auto& entry : map) {
      if (entry.first.Scalar() == "<<") merge(prefix, entry.second, origin_of(entry.first));
    }
    for (const auto& entry : map) {
      const std::string origin = origin_of(entry.first);
      if (!entry.first.IsScalar()) refuse(origin, ": a key must be a plain word");
      if (entry.first.Scalar() == "<<") continue;
      const std::string written = prefix + entry.first.Scalar();
      const auto current = kind_ == Kind::kStoredFile ? migrate_key_name(written) : written;
      if (!current) continue;
      const std::string& name = *current;
      const Key* key = find(name);
      const auto [first, is_new] = seen_.emplace(key != nullptr ? key->name : name, origin);
      if (!is_new) {
        refuse(origin, ": duplicate key ", in_quotes(name), "; it is also at ", first->second,
               ", so keep one of them");
      }
      if (name != "base") assign(name, entry.second, origin);
    }
  }

  void assign(const std::string& name, const YAML::Node& value, const std::string& origin) {
    if (const Key* key = find(name)) {
      key->set(parse_value(*key, value, origin));
      config_.origins[key->name] = origin;
      return;
    }
    const std::vector<std::string> members = names_in(name + ".");
    if (members.empty()) refuse(origin, ": unknown key ", in_quotes(name), "; ", advice(name));
    if (value.IsMap()) {
      assign_map(name + ".", value);
      return;
    }
    const auto is_set = [&](const std::string& member) {
      return config_.is_set(cat(name, ".", member));
    };
    // An empty section is harmless, unless it may be meant to undo what a base file set.
    if (!value.IsNull() || std::ranges::any_of(members, is_set)) {
      refuse(origin, ": ", name, " is a section; set its keys, as in ", name, ".", members.front(),
             " (it has ", join(members, ", "), ")");
    }
  }

 private:
  void merge(const std::string& prefix, const YAML::Node& from, const std::string& origin) {
    if (++merges_ > kMaxMerges) refuse(origin, ": more than ", kMaxMerges, " merges with <<");
    if (from.IsSequence()) {
      for (size_t i = from.size(); i-- > 0;) merge(prefix, from[i], origin);
      return;
    }
    if (!from.IsMap()) refuse(origin, ": << takes a section or a list of sections");
    auto outer = std::exchange(seen_, {});
    assign_map(prefix, from);
    seen_ = std::move(outer);
  }

  /// The keys and sections directly under `prefix`.
  std::vector<std::string> names_in(const std::string& prefix) const {
    std::vector<std::string> names;
    for (const Key& key : keys_) {
      if (!key.name.starts_with(prefix)) continue;
      const size_t end = key.name.find('.', prefix.size());
      const std::string name = key.name.substr(0, end).substr(prefix.size());
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
    return names;
  }

  std::string advice(const std::string& name) const {
    const std::string prefix = name.substr(0, name.rfind('.') + 1);
    const std::string leaf = name.substr(prefix.size());
    std::vector<std::string> all;
    std::vector<std::string> misplaced;
    for (const Key& key : keys_) {
      all.push_back(key.name);
      if (key.name == leaf || key.name.ends_with("." + leaf)) {
        misplaced.push_back(in_quotes(key.name));
      }
    }
    if (!prefix.empty() && !names_in(leaf + ".").empty()) {
      return cat(in_quotes(leaf), " is a section of its own, so do not indent it");
    }
    if (!misplaced.empty()) return cat("did you mean ", join(misplaced, " or "), "?");
    const std::vector<std::string> siblings = names_in(prefix);
    if (!siblings.empty()) return suggest(leaf, siblings);
    return closest(name, all) ? suggest(name, all) : suggest(name, names_in(""));
  }

  Config& config_;
  std::vector<Key> keys_;
  std::string source_;
  Kind kind_;
  std::map<std::string, std::string> seen_;
  int merges_ = 0;
};

/// Pasting from a web page brings no-break spaces into indents and after colons.
std::string without_pasted_spaces(const std::string& text) {
  std::string clean;
  bool in_indent = true;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_pasted =
        (in_indent || clean.ends_with(':')) && text.compare(i, 2, "\xc2\xa0") == 0;
    clean += is_pasted ? ' ' : text[i];
    if (is_pasted) ++i;
    in_indent = clean.back() == '\n' || (in_indent && clean.back() == ' ');
  }
  return clean;
}

YAML::Node parse_document(const std::string& text, const Path& path) {
  std::vector<YAML::Node> documents;
  try {
    documents = load_yaml(text);
  } catch (const YAML::DeepRecursion& error) {
    refuse(path, ":", error.mark.line + 1, ": nested too deeply; a config has two levels");
  } catch (const YAML::Exception& error) {
    const bool has_tabs = text.find("\n\t") != std::string::npos;
    refuse(
        path, ":", error.mark.line + 1, ": not valid YAML: ", error.msg, "; ",
        has_tabs ? "indent with spaces, not tabs" : "check the indentation, quotes and brackets");
  }
  std::optional<YAML::Node> root;
  for (const YAML::Node& document : documents) {
    if (document.IsNull()) continue;
    const int line = document.Mark().line + 1;
    if (root) refuse(path, ":", line, ": a second YAML document; remove the --- before it");
    if (!document.IsMap()) refuse(path, ":", line, ": expected lines of the form \"key: value\"");
    root.emplace(document);
  }
  return root.value_or(YAML::Node(YAML::NodeType::Map));
}

class FileReader {
 public:
  FileReader(FileSystem& files, Config& config) : files_(files), config_(config) {}

  /// `named_at` prefixes the error for a file that cannot be read.
  void read(const Path& path, const std::string& named_at) {
    if (++files_read_ > kMaxConfigFiles) {
      refuse(named_at, "more than ", kMaxConfigFiles, " base files; do they name each other?");
    }
    std::string text;
    try {
      text = decode_text(read_file(files_, path, kMaxConfigBytes), path, kUtf8);
    } catch (const Error& error) {
      refuse(named_at, error.what());
    }
    const YAML::Node root = parse_document(without_pasted_spaces(text), path);
    Assigner assigner(config_, path,
                      text.starts_with(kStoredConfigHeading) ? Assigner::Kind::kStoredFile
                                                             : Assigner::Kind::kFile);
    for (const auto& entry : root) {
      if (entry.first.Scalar() != "base") continue;
      const std::string origin = assigner.origin_of(entry.first) + ": ";
      if (entry.second.IsSequence()) {
        for (const YAML::Node& base : entry.second) read_base(path, base, origin);
      } else if (!entry.second.IsNull()) {
        read_base(path, entry.second, origin);
      }
    }
    assigner.assign_map("", root);
  }

 private:
  void read_base(const Path& child, const YAML::Node& base, const std::string& origin) {
    if (!base.IsScalar()) refuse(origin, "base must be a file or a list of files");
    const std::string& name = base.Scalar();
    read(name.starts_with("~/") ? absolute_path(name) : child.parent_path() / name, origin);
  }

  FileSystem& files_;
  Config& config_;
  int files_read_ = 0;
};

bool is_written_as_list(const std::string& text) {
  std::error_code ignored;
  return text.starts_with('[') && text.ends_with(']') && !std::filesystem::exists(text, ignored);
}

}  // namespace

Config read_config(FileSystem& files, const Path& path, Config config) {
  FileReader(files, config).read(path, "");
  return config;
}

void assign_key(Config& config, const std::string& key, const Json& value,
                const std::string& origin) {
  const YAML::Node node =
      value.is_string() ? YAML::Node(value.get<std::string>()) : YAML::Load(value.dump());
  Assigner(config, origin).assign(key, node, origin);
}

void take_decisions(Config& config, const Json& values) {
  for (const Key& key : bind_keys(config)) {
    if (values.contains(key.name) && key.is_default()) key.set(values.at(key.name));
  }
}

void apply_overrides(Config& config, const std::vector<std::string>& assignments) {
  for (const std::string& assignment : assignments) {
    const std::string origin = "--set " + assignment;
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) refuse(origin, ": expected key=value, as in train.epochs=20");
    const std::string name = assignment.substr(0, equals);
    const std::string text = assignment.substr(equals + 1);

    Assigner assigner(config, origin);
    const Key* key = assigner.find(name);
    // A path is taken as typed: "#", ":" and brackets in it are not YAML.
    const bool literal = key != nullptr && key->type == ValueType::kPath && !key->is_map &&
                         text != "null" && !(key->may_be_list && is_written_as_list(text));
    try {
      const auto values = literal ? std::vector<YAML::Node>(1, YAML::Node(text)) : load_yaml(text);
      if (values.size() > 1) refuse(origin, ": more text follows the value; remove it");
      assigner.assign(name, values.front(), origin);
    } catch (const YAML::Exception& error) {
      refuse(origin, ": the value is not valid YAML: ", error.msg);
    }
  }
}

}  // namespace cairn
