#include "cairn/data/sources/image_listing.h"

#include <algorithm>
#include <map>
#include <set>

#include "cairn/core/host.h"

namespace cairn {

std::string extension_of(std::string_view name) {
  const size_t dot = name.find_last_of("./");
  return dot == std::string_view::npos || name[dot] == '/' ? "" : lowercase(name.substr(dot + 1));
}

bool keeps_length_when_edited(std::string_view name) {
  const std::string extension = extension_of(name);
  return extension == "bmp" || extension == "tif" || extension == "tiff" || extension == "npy";
}

std::optional<size_t> rank_of_extension(const DataConfig& data, std::string_view name) {
  const std::string extension = extension_of(name);
  for (size_t rank = 0; const std::string& known : data.extensions.value()) {
    if (!extension.empty() && lowercase(known.substr(known.rfind('.') + 1)) == extension) {
      return rank;
    }
    ++rank;
  }
  return std::nullopt;
}

std::string_view split_named(std::string_view name) {
  static const std::map<std::string, std::string_view> kSplits{
      {"train", "train"},    {"training", "train"}, {"val", "val"},   {"valid", "val"},
      {"validation", "val"}, {"eval", "val"},       {"test", "test"}, {"testing", "test"}};
  // As in "train2017", "seg_train" and "train-00000-of-00002.parquet".
  for (size_t start = 0; start < name.size();) {
    const size_t end = std::min(name.find_first_of("0123456789_-. ", start), name.size());
    const auto found = kSplits.find(lowercase(name.substr(start, end - start)));
    if (found != kSplits.end()) return found->second;
    start = end + 1;
  }
  return "";
}

bool is_images_folder(std::string_view name) {
  const std::string word = lowercase(name);
  return word == "images" || word == "imgs" || word == "img" || word == "jpegimages";
}

FileInfo info_if_possible(FileSystem& files, const Path& path) {
  constexpr size_t kMaxNameLength = 255;
  constexpr size_t kMaxPathLength = 4000;
  const auto is_too_long = [](const Path& part) { return part.native().size() > kMaxNameLength; };
  if (path.native().size() > kMaxPathLength || std::ranges::any_of(path, is_too_long)) return {};
  FileInfo found;
  refusal_of([&] { found = files.info(path); });  // A bucket's policy may end below that path.
  return found;
}

bool is_hidden(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

ImageListing::ImageListing(const DatasetSource& source, const std::string& folder) {
  if (source.files.is_folder(source.path / folder)) collect(source, folder, 1);
}

void ImageListing::collect(const DatasetSource& source, const std::string& folder, int depth) {
  static const std::set<std::string> kTextual{"txt", "xml",   "json",   "yaml", "yml", "csv",  "md",
                                              "db",  "names", "labels", "data", "ini", "cache"};
  static const std::set<std::string> kUnreadable{"heic", "heif", "avif", "gif", "jxl", "jp2",
                                                 "dcm",  "dng",  "cr2",  "nef", "arw", "psd",
                                                 "svg",  "ppm",  "pgm",  "exr"};
  constexpr int kMaxFolderDepth = 16;
  const Path here = source.path / folder;
  if (depth > kMaxFolderDepth) {
    refuse(here, " is more than ", kMaxFolderDepth, " folders deep; does a link loop?");
  }
  const auto entries = source.files.entries(here);
  // Beside other images, NumPy's files are a cache or features.
  const bool has_pictures = std::ranges::any_of(entries, [&source](const auto& entry) {
    const auto& [name, info] = entry;
    return !is_hidden(name) && rank_of_extension(source.config.data, name) &&
           extension_of(name) != "npy";
  });
  for (const auto& [name, info] : entries) {
    if (is_hidden(name)) continue;
    std::string path = folder.empty() ? "" : folder + '/';
    path += name;
    if (info.kind == FileInfo::Kind::kFolder) {
      collect(source, path, depth + 1);
    } else if (!rank_of_extension(source.config.data, name) ||
               (has_pictures && extension_of(name) == "npy")) {
      if (!kTextual.contains(extension_of(name))) other_formats.add(path);
      if (kUnreadable.contains(extension_of(name))) unreadable.add(path);
      if (passed_over++ < 2) first_passed_over.push_back(path);
    } else if (info.kind == FileInfo::Kind::kFile || source.config.data.bad_images == "skip") {
      paths_.append(path) += '\0';
      files_.emplace_back(info);
    } else {
      refuse(here / name, " is a broken link, or not a regular file");
    }
  }
}

void ImageListing::for_each(const std::function<void(std::string_view, ListedFile)>& use) const {
  const char* next = paths_.c_str();
  for (const ListedFile file : files_) {
    const std::string_view path = next;
    use(path, file);
    next += path.size() + 1;
  }
}

ImageListing list_some_images(const DatasetSource& source, const std::string& folder) {
  ImageListing listing(source, folder);
  if (listing.empty()) {
    refuse(source.path / folder, " has no images (",
           join(source.config.data.extensions.value(), ", "), ")");
  }
  listing.other_formats.warn(cat(source.path, ": passing over files that are not named as images"),
                             "convert any that are images, or add to data.extensions");
  return listing;
}

Path index_folder(const DataConfig& data) {
  if (data.cache) return *data.cache;
  return absolute_path(environment_variable("XDG_CACHE_HOME").value_or("~/.cache")) / "cairn";
}

int64_t listing_threads() {
  return std::clamp(usable_cores(), 8, 32);
}

}  // namespace cairn
