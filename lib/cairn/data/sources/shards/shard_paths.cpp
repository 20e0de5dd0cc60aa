#include "cairn/data/sources/shards/shard_paths.h"

#include <fnmatch.h>

#include <algorithm>
#include <iomanip>
#include <map>
#include <set>

#include "cairn/data/sources/formats.h"
#include "cairn/data/sources/image_listing.h"

namespace cairn {
namespace {

bool has_wildcards(std::string_view text) {
  return text.find_first_of("*?[") != std::string_view::npos;
}

bool is_compressed_tar(std::string_view name) {
  const std::string extension = extension_of(name);
  const bool is_compressed =
      extension == "gz" || extension == "bz2" || extension == "xz" || extension == "zst";
  return extension == "tgz" ||
         (is_compressed && extension_of(name.substr(0, name.rfind('.'))) == "tar");
}

/// Calls `use` with each text that braces stand for, as in {000..127} or {a,b}.
void expand_braces(const std::string& text, const std::function<void(const std::string&)>& use) {
  const size_t close = text.find('}');
  const size_t open = text.rfind('{', close);
  if (close == std::string::npos || open == std::string::npos) {
    use(text);
    return;
  }
  const auto go_on = [&](const std::string& choice) {
    expand_braces(text.substr(0, open) + choice + text.substr(close + 1), use);
  };
  const std::string within = text.substr(open + 1, close - open - 1);
  const size_t dots = within.find("..");
  const auto first = parse_integer(within.substr(0, dots));
  const auto last =
      dots == std::string::npos ? std::nullopt : parse_integer(within.substr(dots + 2));
  if (first && last) {
    if (*first > *last) refuse(text, ": a range must have the smaller number first");
    const int width = within.starts_with('0') ? static_cast<int>(dots) : 0;
    for (int64_t number = *first; number < *last; ++number) {
      go_on(cat(std::setfill('0'), std::setw(width), number));
    }
    go_on(cat(std::setfill('0'), std::setw(width), *last));
    return;
  }
  for (size_t start = 0, end = 0; start <= within.size(); start = end + 1) {
    end = std::min(within.find(',', start), within.size());
    go_on(within.substr(start, end - start));
  }
}

class ShardSearch {
 public:
  explicit ShardSearch(const DatasetSource& source) : source_(source) {}

  void add(const Path& path) {
    constexpr size_t kMaxPatternLength = 4096;
    if (path.native().size() > kMaxPatternLength) {
      source_.config.refuse_key(source_.key(), "has more than ", kMaxPatternLength, " characters");
    }
    const FileInfo info = info_if_possible(source_.files, path);
    if (info.kind == FileInfo::Kind::kFolder) {
      add_folder(path);
    } else if (info.kind == FileInfo::Kind::kFile) {
      add_shard({.path = path, .info = info});
    } else {
      expand_braces(path, [&](const std::string& pattern) { add_matches(path, pattern); });
    }
  }

  std::vector<ShardPath> take() { return std::move(shards_); }

 private:
  const std::map<std::string, FileInfo>& entries_of(const Path& folder) {
    const auto [listed, is_new] = folders_.try_emplace(folder);
    if (is_new && source_.files.is_folder(folder)) {
      for (const auto& [name, info] : source_.files.entries(folder)) {
        listed->second.emplace(name, info);
      }
    }
    return listed->second;
  }

  /// Returns the folder's entries that a name or a wildcard matches, with "9" before "10".
  std::vector<ShardPath> matches_in(const Path& folder, const std::string& pattern) {
    const std::map<std::string, FileInfo>& entries = entries_of(folder);
    if (entries.contains(pattern)) return {{.path = folder / pattern, .info = entries.at(pattern)}};
    std::vector<std::string> names;
    for (const auto& entry : entries) {
      if (::fnmatch(pattern.c_str(), entry.first.c_str(), FNM_PERIOD) == 0) {
        names.push_back(entry.first);
      }
    }
    sort_naturally(names);
    std::vector<ShardPath> found;
    found.reserve(names.size());
    for (const std::string& name : names) {
      found.push_back({.path = folder / name, .info = entries.at(name)});
    }
    return found;
  }

  std::vector<ShardPath> glob(const Path& pattern) {
    const Path folder = pattern.parent_path();
    if (!has_wildcards(folder.native()) || folders_.contains(folder) ||
        source_.files.is_folder(folder)) {
      return matches_in(folder, pattern.filename());
    }
    std::vector<ShardPath> found;
    for (const ShardPath& above : glob(folder)) {
      std::ranges::move(matches_in(above.path, pattern.filename()), std::back_inserter(found));
    }
    return found;
  }

  void add_matches(const Path& given, const std::string& pattern) {
    std::vector<ShardPath> found = glob(pattern);
    std::erase_if(found, [](const ShardPath& one) { return !is_shard_name(one.path.native()); });
    if (found.empty()) {
      source_.config.refuse_key(source_.key(), "is ", given,
                                ", but there is no .tar or .parquet file ", pattern);
    }
    if (has_wildcards(pattern)) {
      if (const auto problem = problem_with_set(found)) {
        doubt(source_.is_under_way(), pattern, *problem);
      }
    }
    for (const ShardPath& shard : found) add_shard(shard);
  }

  void add_folder(const Path& folder) {
    std::vector<ShardPath> found;
    Findings others;
    for (const ShardPath& entry : matches_in(folder, "*")) {
      const std::string extension = extension_of(entry.path.native());
      if (is_shard_name(entry.path.native())) {
        found.push_back(entry);
      } else if (extension != "txt" && extension != "json" && extension != "md") {
        others.add(entry.path.filename());
      }
    }
    if (const auto problem = problem_with_set(found)) refuse(folder, *problem);
    others.warn(cat(folder, ": passing over what is not a shard"),
                "a pattern such as */*.tar reaches into folders");
    for (const ShardPath& shard : found) add_shard(shard);
  }

  /// Returns what the names show to be wrong with taking these shards together.
  static std::optional<std::string> problem_with_set(const std::vector<ShardPath>& shards) {
    std::map<std::string_view, std::string> splits;
    std::map<std::pair<std::string, int64_t>, int64_t> series;
    for (const ShardPath& shard : shards) {
      const std::string stem = shard.path.stem();
      if (!split_named(stem).empty()) splits.emplace(split_named(stem), shard.path.filename());
      // As in train-00003-of-00008.
      const size_t of = stem.rfind("-of-");
      if (of == std::string::npos || of == 0) continue;
      const auto count = parse_integer(stem.substr(of + 4, stem.find('-', of + 4) - of - 4));
      const std::string start = stem.substr(0, stem.find_last_not_of("0123456789", of - 1) + 1);
      if (count) ++series[{shard.path.parent_path() / start, *count}];
    }
    if (splits.size() > 1) {
      return cat(" has shards of several splits, such as ", splits.begin()->second, " and ",
                 splits.rbegin()->second, "; choose with a pattern, as in FOLDER/*train*");
    }
    for (const auto& [name, found] : series) {
      if (found >= name.second) continue;
      return cat(" has only ", found, " of the ", name.second, " shards ",
                 Path(name.first).filename(),
                 "*; get the others, or choose these with a range, as in {00000..00002}");
    }
    return std::nullopt;
  }

  void add_shard(const ShardPath& shard) {
    constexpr size_t kMaxShards = 100'000;
    if (is_compressed_tar(shard.path.native())) {
      refuse(shard.path,
             " is compressed, so it cannot be read in parts; decompress it to a .tar file");
    }
    if (shard.info.kind != FileInfo::Kind::kFile) {
      refuse(shard.path, " is a broken link, or not a regular file");
    }
    if (!seen_.insert(shard.path).second) {
      source_.config.refuse_key(source_.key(), "names ", shard.path, " twice");
    }
    if (shards_.size() == kMaxShards) {
      source_.config.refuse_key(source_.key(), "has over ", kMaxShards, " shards");
    }
    shards_.push_back(shard);
  }

  const DatasetSource& source_;
  std::map<Path, std::map<std::string, FileInfo>> folders_;
  std::set<Path> seen_;
  std::vector<ShardPath> shards_;
};

/// Class folders may have the archives that they came from beside them.
bool is_folder_of_shards(const DatasetSource& source, const Path& folder) {
  const std::vector<std::string> names = source.files.list(folder);
  if (std::ranges::none_of(
          names, [](const std::string& name) { return !is_hidden(name) && is_shard_name(name); })) {
    return false;
  }
  DatasetSource images = source;
  images.path = folder;
  return std::ranges::none_of(names, [&](const std::string& name) {
    if (is_hidden(name) || is_shard_name(name)) return false;
    return rank_of_extension(source.config.data, name) ? !source.wants_classes()
                                                       : !ImageListing(images, name).empty();
  });
}

}  // namespace

bool is_shard_name(std::string_view name) {
  const std::string extension = extension_of(name);
  return extension == "tar" || extension == "parquet" || is_compressed_tar(name);
}

bool names_shards(const DatasetSource& source, const Path& path) {
  const bool is_pattern =
      has_wildcards(path.native()) || path.native().find('{') != std::string::npos;
  switch (info_if_possible(source.files, path).kind) {
    case FileInfo::Kind::kFolder:
      return is_folder_of_shards(source, path);
    case FileInfo::Kind::kMissing:
      return is_pattern && (is_bucket_path(path) || !hdf5_format().matches(source));
    default:
      return is_shard_name(path.native());
  }
}

std::vector<ShardPath> find_shards(const DatasetSource& source) {
  ShardSearch search(source);
  search.add(source.path);
  for (const Path& path : source.more_paths) search.add(path);
  return search.take();
}

}  // namespace cairn
