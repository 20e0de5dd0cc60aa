#include "cairn/data/sources/image_finder.h"

#include <algorithm>

#include "cairn/data/sources/image_listing.h"

namespace cairn {
namespace {

/// A rule that drops this many folders drops them all.
constexpr int kAllFolders = 12;

}  // namespace

std::vector<Path> folders_around(const Path& list) {
  const Path here = list.parent_path();
  return {here, here / list.stem(), here / "images", here / "images" / list.stem()};
}

ImageFinder::ImageFinder(const DatasetSource& source, const std::vector<std::string_view>& names,
                         std::vector<Path> usual)
    : source_(source) {
  constexpr size_t kTrials = 20;
  for (size_t i = 0; i < names.size(); i += names.size() / kTrials + 1) trials_.push_back(names[i]);
  const auto& named =
      source.is_training() ? source.config.data.images : source.config.data.val_images;
  if (named && !source.files.is_folder(*named)) {
    source.config.refuse_key(source.images_key(), "is ", *named, ", which is not a folder");
  }
  if (named) usual = {*named};
  const auto first = std::ranges::find_if(usual, [&](const Path& one) {
    return info_if_possible(source.files, one).kind == FileInfo::Kind::kFolder;
  });
  rule_.folder = first == usual.end() ? usual.front() : *first;
  if (!choose_as_written(usual)) choose_best(std::move(usual), /*searches=*/!named);
  namesakes_ = {};
}

ImageFinder::Found ImageFinder::find_by(const Rule& rule, std::string_view name) {
  Found found{.path = std::string(name), .info = {}};
  // Windows writes backslashes, which are also letters that a name may have.
  if (rule.dropped == 0) found.info = info_if_possible(source_.files, rule.folder / found.path);
  if (found.exists()) return found;
  std::ranges::replace(found.path, '\\', '/');
  if (rule.dropped == kAllFolders) found.path.erase(0, found.path.rfind('/') + 1);
  for (int i = 0; i < rule.dropped; ++i) found.path.erase(0, found.path.find('/') + 1);
  found.info = info_if_possible(source_.files, rule.folder / found.path);
  if (found.exists() || rank_of_extension(source_.config.data, found.path)) return found;
  if (const auto extension = with_extension(rule.folder / found.path)) {
    found.path += *extension;
    found.info = source_.files.info(rule.folder / found.path);
  }
  return found;
}

std::optional<std::string> ImageFinder::with_extension(const Path& path) {
  const DataConfig& data = source_.config.data;
  const Path folder = path.parent_path();
  const auto [listed, is_new] = stems_.try_emplace(folder);
  if (is_new && info_if_possible(source_.files, folder).kind == FileInfo::Kind::kFolder) {
    for (const std::string& name : source_.files.list(folder)) {
      const size_t dot = name.rfind('.');
      if (rank_of_extension(data, name)) {
        listed->second.emplace(name.substr(0, dot), name.substr(dot));
      }
    }
  }
  const auto [first, end] = listed->second.equal_range(path.filename());
  if (first == end) return std::nullopt;
  const auto best = std::ranges::min_element(
      first, end, {}, [&data](const auto& entry) { return rank_of_extension(data, entry.second); });
  if (std::next(first) != end) namesakes_.add(path, best->second);
  return best->second;
}

int ImageFinder::count_hits(const Rule& rule) {
  return static_cast<int>(std::ranges::count_if(
      trials_, [&](std::string_view name) { return find_by(rule, name).exists(); }));
}

bool ImageFinder::have_same_files(const Rule& one, const Rule& other) {
  return std::ranges::all_of(trials_, [&](std::string_view name) {
    const Found mine = find_by(one, name);
    const Found theirs = find_by(other, name);
    return !mine.exists() || !theirs.exists() ||
           source_.files.resolve(one.folder / mine.path) ==
               source_.files.resolve(other.folder / theirs.path);
  });
}

bool ImageFinder::choose_as_written(const std::vector<Path>& folders) {
  int chosen_hits = 0;
  for (const Path& folder : folders) {
    const Rule rule{.folder = folder};
    const int hits = count_hits(rule);
    if (chosen_hits == 0 && hits > 0) {
      rule_ = rule;
      chosen_hits = hits;
    } else if (hits > 0 && hits >= chosen_hits && !have_same_files(rule_, rule)) {
      doubt(source_.is_under_way(), source_.path, ": its images could be those in ", root(),
            " or those in ", folder, "; set ", source_.images_key(), " to the right folder");
      break;
    }
  }
  return chosen_hits > 0;
}

void ImageFinder::choose_best(std::vector<Path> folders, bool searches) {
  constexpr size_t kMaxFolders = 64;
  const Path here = source_.path.parent_path();
  const bool are_bare = std::ranges::none_of(trials_, [](std::string_view name) {
    return name.find_first_of("/\\") != std::string_view::npos;
  });
  if (searches && are_bare) {
    for (const auto& [name, info] : source_.files.entries(here)) {
      if (info.kind != FileInfo::Kind::kFolder || is_hidden(name)) continue;
      if (folders.size() < kMaxFolders) folders.push_back(here / name);
    }
  }
  int best_hits = 0;
  std::optional<Path> rival;
  for (int dropped = 0; dropped <= (are_bare ? 0 : kAllFolders); ++dropped) {
    for (const Path& folder : folders) {
      const Rule rule{.folder = folder, .dropped = dropped};
      const int hits = count_hits(rule);
      if (hits > best_hits) {
        rule_ = rule;
        best_hits = hits;
        rival.reset();
      } else if (hits > 0 && hits == best_hits && dropped == rule_.dropped &&
                 !have_same_files(rule_, rule)) {
        rival = folder;
      }
    }
  }
  if (rival) {
    refuse(source_.path, ": its images could be those in ", root(), " or those in ", *rival,
           "; set ", source_.images_key(), " to the right folder");
  }
  if (best_hits == 0) return;
  log::info(source_.path, ": taking ", in_quotes(trials_.front()), " for ",
            root() / find(trials_.front()).path, ", and the other names in the same way");
}

std::string ImageFinder::describe_missing(const Found& missing) const {
  constexpr size_t kMaxShown = 500;
  if (missing.path.find("://") != std::string::npos) {
    return cat(in_quotes(missing.path.substr(0, kMaxShown)),
               " is an address, but the images' paths must start from one folder; set ",
               source_.images_key(), " to that folder, which may be in a bucket");
  }
  return cat("there is no file ", root() / missing.path.substr(0, kMaxShown), "; ",
             source_.images_key(), " can name the folder that the images' paths start from");
}

void ImageFinder::doubt_namesakes() const {
  namesakes_.doubt(source_.is_under_way(),
                   cat(source_.path, ": other images differ from these only in the extension"),
                   "remove the others, or narrow data.extensions");
}

}  // namespace cairn
