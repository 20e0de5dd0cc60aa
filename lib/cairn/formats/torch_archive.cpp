#include "cairn/formats/torch_archive.h"

#include <caffe2/serialize/inline_container.h>

namespace cairn {
namespace {

class ArchiveInput final : public caffe2::serialize::ReadAdapterInterface {
 public:
  explicit ArchiveInput(std::shared_ptr<ReadableFile> file) : file_(std::move(file)) {}
  size_t size() const override { return file_->size(); }

  /// Called from C, which takes a short count for an error.
  size_t read(uint64_t at, void* into, size_t count, const char* /*what*/) const override {
    try {
      if (at > size() || count > size() - at) return 0;
      file_->read(at, {static_cast<char*>(into), count});
      return count;
    } catch (const Error&) {
      return 0;
    }
  }

 private:
  std::shared_ptr<ReadableFile> file_;
};

}  // namespace

TorchArchive::TorchArchive(std::shared_ptr<ReadableFile> file)
    : file_bytes_(file->size()),
      reader_(std::make_unique<caffe2::serialize::PyTorchStreamReader>(
          std::make_shared<ArchiveInput>(std::move(file)))) {}

TorchArchive::~TorchArchive() = default;

bool TorchArchive::has(const std::string& name) const {
  return reader_->hasRecord(name);
}

uint64_t TorchArchive::claimed_size(const std::string& name) const {
  if (!has(name)) fail("the archive lacks ", in_quotes(name));
  return reader_->getRecordSize(name);
}

uint64_t TorchArchive::size_of(const std::string& name) const {
  // PyTorch does not compress, but an archive that was packed again may be.
  constexpr uint64_t kMaxInflation = 8;
  const uint64_t bytes = claimed_size(name);
  if (bytes > file_bytes_ * kMaxInflation) fail(name, " claims to be far larger than the archive");
  return bytes;
}

void TorchArchive::read(const std::string& name, std::span<char> whole) const {
  if (!whole.empty()) reader_->getRecord(name, whole.data(), whole.size());
}

std::string TorchArchive::text(const std::string& name, uint64_t limit) const {
  if (claimed_size(name) > limit) fail(name, " is over ", format_bytes(limit));
  std::string bytes(claimed_size(name), '\0');
  read(name, bytes);
  return bytes;
}

}  // namespace cairn
