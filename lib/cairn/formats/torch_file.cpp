#include "cairn/formats/torch_file.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>

#include "cairn/formats/bytes.h"
#include "cairn/formats/torch_archive.h"

namespace cairn {

class TorchFile::Storages {
 public:
  virtual ~Storages() = default;
  virtual uint64_t size_of(const std::string& key) = 0;
  virtual void read(const std::string& key, std::span<char> whole) = 0;
};

namespace {

constexpr uint64_t kMaxPickleBytes = uint64_t{64} << 20U;

using StorageName = std::pair<at::ScalarType, std::string_view>;
constexpr std::array<StorageName, 10> kStorageNames{{{at::kDouble, "DoubleStorage"},
                                                     {at::kFloat, "FloatStorage"},
                                                     {at::kHalf, "HalfStorage"},
                                                     {at::kBFloat16, "BFloat16Storage"},
                                                     {at::kLong, "LongStorage"},
                                                     {at::kInt, "IntStorage"},
                                                     {at::kShort, "ShortStorage"},
                                                     {at::kChar, "CharStorage"},
                                                     {at::kByte, "ByteStorage"},
                                                     {at::kBool, "BoolStorage"}}};

const Pickled& item_of(const Pickled* list, size_t index) {
  if (list == nullptr || index >= list->items.size()) fail("a tensor's description is incomplete");
  return *list->items[index];
}

std::vector<int64_t> integers_of(const Pickled& list) {
  constexpr size_t kMaxDimensions = 64;
  if (list.items.size() > kMaxDimensions) fail("a tensor has too many dimensions");
  std::vector<int64_t> values(list.items.size());
  std::ranges::transform(list.items, values.begin(), &Pickled::integer);
  return values;
}

/// A storage's id is ("storage", its class, its key, its device, its length).
at::ScalarType storage_type(const Pickled* id) {
  const std::string& name = item_of(id, 1).text;
  const auto* entry = std::ranges::find(
      kStorageNames, std::string_view(name).substr(name.rfind('.') + 1), &StorageName::second);
  if (entry == kStorageNames.end()) fail("a tensor's type ", in_quotes(name), " is not supported");
  return entry->first;
}

/// The arguments (storage, offset, shape, strides, ...) that rebuild a tensor or a parameter.
const Pickled* tensor_arguments(const Pickled& value) {
  const Pickled* call = &value;
  if (call->text.starts_with("torch._utils._rebuild_parameter") && call->arguments != nullptr &&
      !call->arguments->items.empty()) {
    call = call->arguments->items.front();
  }
  const bool rebuilds = call->text == "torch._utils._rebuild_tensor_v2" ||
                        call->text == "torch._utils._rebuild_tensor";
  return call->kind == Pickled::Kind::kCall && rebuilds ? call->arguments : nullptr;
}

class ArchiveStorages final : public TorchFile::Storages {
 public:
  explicit ArchiveStorages(std::shared_ptr<ReadableFile> file) : archive(std::move(file)) {}

  uint64_t size_of(const std::string& key) override { return archive.size_of("data/" + key); }
  void read(const std::string& key, std::span<char> whole) override {
    archive.read("data/" + key, whole);
  }

  TorchArchive archive;
};

/// The old format has the storages after the pickles, each behind its count of elements.
class StreamStorages final : public TorchFile::Storages {
 public:
  StreamStorages(std::shared_ptr<ReadableFile> file, uint64_t start, const Pickle& contents,
                 const Pickled& keys)
      : file_(std::move(file)) {
    std::map<std::string, at::ScalarType> types;
    for (const Pickled& value : contents.values()) {
      if (value.kind != Pickled::Kind::kExternal || item_of(value.arguments, 0).text != "storage") {
        continue;
      }
      types[item_of(value.arguments, 2).text] = storage_type(value.arguments);
    }
    for (const Pickled* key : keys.items) {
      std::string count(sizeof(int64_t), '\0');
      file_->read(start, count);
      start += count.size();
      const uint64_t bytes =
          bytes_for_shape({static_cast<int64_t>(little_endian(count))}, types[key->text]);
      if (bytes > file_->size() - start) fail("the file is cut short");
      spans_[key->text] = {start, bytes};
      start += bytes;
    }
  }

  uint64_t size_of(const std::string& key) override { return spans_[key].second; }
  void read(const std::string& key, std::span<char> whole) override {
    file_->read(spans_[key].first, whole);
  }

 private:
  std::shared_ptr<ReadableFile> file_;
  std::map<std::string, std::pair<uint64_t, uint64_t>> spans_;
};

/// Values may refer to each other, so `room` bounds the bytes of the whole result.
Json plain_json(const Pickled& value, int depth, int64_t& room) {
  using enum Pickled::Kind;
  constexpr size_t kMaxKeys = 500;
  room -= 16 + std::ssize(value.text);
  if (room < 0) return nullptr;
  if (value.kind == kBoolean) return value.integer != 0;
  if (value.kind == kInteger) return value.integer;
  if (value.kind == kNumber) return value.number;
  if (value.kind == kText && is_utf8(value.text)) return value.text;
  if (depth == 0) return nullptr;
  if (value.kind == kCall && value.state != nullptr) {
    return plain_json(*value.state, depth - 1, room);
  }
  Json all;
  const std::vector<const Pickled*>& items = value.items;
  for (size_t i = 0; value.kind == kList && i < items.size() && room >= 0; ++i) {
    all.push_back(plain_json(*items[i], depth - 1, room));
  }
  if (value.kind != kDictionary || items.size() > 2 * kMaxKeys) return all;
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    const Json key = plain_json(*items[i], 0, room);
    if (key.is_string()) all[key.get<std::string>()] = plain_json(*items[i + 1], depth - 1, room);
  }
  return all;
}

template <class Read>
void reading_torch_file(const Path& path, const Read& read) {
  try {
    read();
  } catch (const Error& error) {
    refuse("cannot read ", path, " as a PyTorch file: ", error.what());
  } catch (const c10::Error& error) {
    refuse("cannot read ", path,
           " as a PyTorch file; it may be cut short: ", error.what_without_backtrace());
  }
}

}  // namespace

std::string_view storage_name(at::ScalarType type) {
  const auto* entry = std::ranges::find(kStorageNames, type, &StorageName::first);
  if (entry == kStorageNames.end()) fail("cannot save a tensor of type ", type);
  return entry->second;
}

bool TorchFile::has_signature(std::string_view first_bytes) {
  // The old format starts with a pickle of one ten-byte number.
  return first_bytes.starts_with("PK\x03\x04") ||
         (first_bytes.starts_with('\x80') && first_bytes.find("\x8a\x0a\x6c\xfc\x9c\x46") < 12);
}

TorchFile::TorchFile(FileSystem& files, const Path& path) : TensorFile(path) {
  const std::shared_ptr<ReadableFile> file = files.open(path);
  reading_torch_file(path, [&] {
    const std::string start = read_start(*file, 32);
    if (!has_signature(start)) fail("it does not start as torch.save's files do");
    start.starts_with("PK") ? open_archive(file) : open_stream(file);
  });
}

TorchFile::~TorchFile() = default;

void TorchFile::open_archive(std::shared_ptr<ReadableFile> file) {
  auto storages = std::make_unique<ArchiveStorages>(std::move(file));
  const TorchArchive& archive = storages->archive;
  if (archive.has("constants.pkl")) fail("it is TorchScript; name it as model.script");
  if (archive.has("models/model.json")) fail("it is an exported model; name it as model.name");
  if (archive.has("byteorder") && archive.text("byteorder", kMaxPickleBytes) != "little") {
    fail("it is big-endian");
  }
  const std::string bytes = archive.text("data.pkl", kMaxPickleBytes);
  std::string_view unread = bytes;
  pickle_ = std::make_unique<Pickle>(unread);
  storages_ = std::move(storages);
}

void TorchFile::open_stream(const std::shared_ptr<ReadableFile>& file) {
  const std::string bytes = read_start(*file, kMaxPickleBytes);
  std::string_view unread = bytes;
  // A signature, a version and a description of the system come first.
  for (int i = 0; i < 3; ++i) {
    [[maybe_unused]] const Pickle preamble(unread);
  }
  pickle_ = std::make_unique<Pickle>(unread);
  const Pickle keys(unread);
  storages_ =
      std::make_unique<StreamStorages>(file, bytes.size() - unread.size(), *pickle_, keys.root());
}

Json TorchFile::fields_of(const Pickled& value) {
  int64_t room = kMaxPickleBytes;
  return plain_json(value, 3, room);
}

bool TorchFile::is_tensor(const Pickled& value) {
  return tensor_arguments(value) != nullptr;
}

void TorchFile::adopt(const std::string& name, const Pickled& tensor) {
  reading_torch_file(path(), [&] {
    const Pickled* arguments = tensor_arguments(tensor);
    const Pickled* id = item_of(arguments, 0).arguments;
    Entry entry{.type = storage_type(id),
                .shape = integers_of(item_of(arguments, 2)),
                .offset = views_.size()};
    entry.bytes = bytes_for_shape(entry.shape, entry.type);
    View view{.storage = item_of(id, 2).text,
              .place = {.shape = entry.shape,
                        .strides = integers_of(item_of(arguments, 3)),
                        .offset = item_of(arguments, 1).integer}};
    const uint64_t elements = storages_->size_of(view.storage) / c10::elementSize(entry.type);
    if (!view.place.lies_within(elements)) fail(name, " lies outside its storage");
    views_.push_back(std::move(view));
    add(name, std::move(entry));
  });
}

std::vector<std::string> TorchFile::adopt_all(const Pickled& dictionary,
                                              const std::string& prefix) {
  std::vector<std::string> keys;
  for (size_t i = 0; i + 1 < dictionary.items.size(); i += 2) {
    if (!is_tensor(*dictionary.items[i + 1])) continue;
    keys.push_back(dictionary.items[i]->text.substr(0, 1000));
    adopt(prefix + keys.back(), *dictionary.items[i + 1]);
  }
  return keys;
}

bool TorchFile::is_module(const Pickled* value) {
  return value != nullptr && value->kind == Pickled::Kind::kCall &&
         value->find("_modules") != nullptr;
}

void TorchFile::adopt_module(const Pickled& module) {
  constexpr size_t kMaxNameLength = 1000;
  constexpr int64_t kMaxMembers = 200'000;
  int64_t members = 0;
  std::vector<std::pair<std::string, const Pickled*>> waiting{{"", &module}};
  while (!waiting.empty()) {
    const auto [prefix, next] = waiting.back();
    waiting.pop_back();
    members += std::ssize(next->items) +
               (next->state != nullptr ? std::ssize(next->state->items) / 16 : 0);
    for (const char* kind : {"_parameters", "_buffers", "_modules"}) {
      const Pickled* all = next->find(kind);
      if (all == nullptr) continue;
      members += std::ssize(all->items) / 2;
      if (members > kMaxMembers || prefix.size() > kMaxNameLength) {
        refuse(path(), " has a model with over ", kMaxMembers, " members, or with a name of over ",
               kMaxNameLength, " bytes");
      }
      const std::vector<std::string> tensors = adopt_all(*all, prefix);
      for (size_t i = 0; tensors.empty() && i + 1 < all->items.size(); i += 2) {
        if (all->items[i + 1]->kind != Pickled::Kind::kCall) continue;
        waiting.emplace_back(prefix + all->items[i]->text.substr(0, kMaxNameLength) + ".",
                             all->items[i + 1]);
      }
    }
  }
}

std::set<std::string> TorchFile::python_names() const {
  std::set<std::string> names;
  for (const Pickled& value : pickle_->values()) {
    if (value.kind == Pickled::Kind::kName) names.insert(value.text);
  }
  return names;
}

void TorchFile::read_bytes(const Entry& entry, uint64_t skipped, std::span<char> into) const {
  if (into.empty()) return;
  if (cached_view_ != entry.offset) {
    const View& view = views_.at(entry.offset);
    reading_torch_file(path(), [&] {
      std::string storage(storages_->size_of(view.storage), '\0');
      storages_->read(view.storage, storage);
      cached_view_.reset();
      cache_.resize(entry.bytes);
      char* first =
          storage.data() + static_cast<size_t>(view.place.offset) * c10::elementSize(entry.type);
      // Bytes and not booleans, since the file's need not be 0 or 1.
      const at::ScalarType type = entry.type == at::kBool ? at::kByte : entry.type;
      at::from_blob(cache_.data(), entry.shape, type)
          .copy_(at::from_blob(first, entry.shape, view.place.strides, type));
    });
    cached_view_ = entry.offset;
  }
  cache_.copy(into.data(), into.size(), skipped);
}

}  // namespace cairn
