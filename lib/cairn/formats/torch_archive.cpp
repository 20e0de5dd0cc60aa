#include "cairn/formats/torch_archive.h"

#include <caffe2/serialize/inline_container.h>
#include <isa-l/crc.h>

#include <array>
#include <bit>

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
    : file_(file),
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
  if (bytes > file_->size() * kMaxInflation) {
    fail(name, " claims to be far larger than the archive");
  }
  return bytes;
}

void TorchArchive::read(const std::string& name, std::span<char> whole) const {
  if (whole.empty()) return;
  reader_->getRecord(name, whole.data(), whole.size());
  // LibTorch does not check it.
  const uint32_t wanted = checksum_of(name);
  if (wanted != 0 &&
      wanted != crc32_gzip_refl(0, reinterpret_cast<unsigned char*>(whole.data()), whole.size())) {
    fail(name, " does not match its checksum, so the file is damaged");
  }
}

uint32_t TorchArchive::checksum_of(const std::string& name) const {
  constexpr uint64_t kFlagsAndMethod = 6;
  constexpr uint64_t kChecksum = 14;
  constexpr uint32_t kFollowsData = 8;
  constexpr uint32_t kDescriptorSignature = 0x08074b50;
  const auto word_at = [this](uint64_t offset) {
    std::array<char, sizeof(uint32_t)> bytes{};
    file_->read(offset, bytes);
    return std::bit_cast<uint32_t>(bytes);
  };
  const uint64_t header = reader_->getRecordHeaderOffset(name);
  const uint32_t form = word_at(header + kFlagsAndMethod);
  if ((form & kFollowsData) == 0) return word_at(header + kChecksum);
  if (form >> 16U != 0) return 0;  // It is compressed, so its end is not known.
  const uint64_t end = reader_->getRecordOffset(name) + claimed_size(name);
  return word_at(word_at(end) == kDescriptorSignature ? end + sizeof(uint32_t) : end);
}

std::string TorchArchive::text(const std::string& name, uint64_t limit) const {
  if (claimed_size(name) > limit) fail(name, " is over ", format_bytes(limit));
  std::string bytes(claimed_size(name), '\0');
  read(name, bytes);
  return bytes;
}

}  // namespace cairn
