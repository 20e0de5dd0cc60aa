#include <c10/util/strides.h>
#include <caffe2/serialize/inline_container.h>

#include <bit>

#include "cairn/formats/torch_file.h"

namespace cairn {
namespace {

/// Protocol 2, with only what `torch.load` allows under `weights_only`.
class Pickler {
 public:
  void add(const Json& value) {
    if (value.is_structured()) {
      bytes_ += value.is_object() ? "}(" : "](";
      for (const auto& item : value.items()) {
        if (value.is_object()) add_text(item.key());
        add(item.value());
      }
      bytes_ += value.is_object() ? 'u' : 'e';
    } else if (value.is_string()) {
      add_text(value.get<std::string>());
    } else if (value.is_number_integer()) {
      add_integer(value.get<int64_t>());
    } else if (value.is_number()) {
      bytes_ += 'G';
      add_raw(__builtin_bswap64(std::bit_cast<uint64_t>(value.get<double>())), 8);
    } else if (value.is_boolean()) {
      bytes_ += value.get<bool>() ? "\x88" : "\x89";
    } else {
      bytes_ += 'N';
    }
  }

  /// As an item of the dictionary that was added last.
  void add_state_dict(const NamedTensors& tensors) {
    add_text("state_dict");
    bytes_ += "}(";
    int64_t key = 0;
    for (const auto& [name, tensor] : tensors) {
      add_text(name);
      bytes_ += "ctorch._utils\n_rebuild_tensor_v2\n((";
      add_text("storage");
      bytes_ += cat("ctorch\n", storage_name(tensor.scalar_type()), "\n");
      add_text(cat(key++));
      add_text("cpu");
      add_integer(tensor.numel());
      bytes_ += "tQ";
      add_integer(0);
      add_tuple(tensor.sizes());
      add_tuple(c10::contiguous_strides(tensor.sizes()));
      bytes_ +=
          "\x89"
          "ccollections\nOrderedDict\n)RtR";  // No gradient, and no hooks.
    }
    bytes_ += "us";
  }

  std::string finish() const { return bytes_ + '.'; }

 private:
  void add_raw(uint64_t value, size_t count) {
    for (size_t i = 0; i < count; ++i) bytes_ += static_cast<char>(value >> (8 * i));
  }

  void add_integer(int64_t value) {
    bytes_ += "\x8a\x08";
    add_raw(static_cast<uint64_t>(value), 8);
  }

  void add_text(const std::string& text) {
    bytes_ += 'X';
    add_raw(text.size(), 4);
    bytes_ += text;
  }

  void add_tuple(at::IntArrayRef values) {
    bytes_ += '(';
    for (const int64_t value : values) add_integer(value);
    bytes_ += 't';
  }

  std::string bytes_ = "\x80\x02";
};

}  // namespace

void write_torch_file(const Json& fields, const NamedTensors& tensors,
                      const std::function<void(std::string_view)>& emit) {
  // An exception must not pass through the archive's C code, or leave it half closed.
  std::exception_ptr failure;
  caffe2::serialize::PyTorchStreamWriter archive([&](const void* bytes, size_t count) {
    try {
      if (!failure) emit({static_cast<const char*>(bytes), count});
    } catch (...) {
      failure = std::current_exception();
    }
    return count;
  });
  const auto add_record = [&archive](const std::string& name, const std::string& bytes) {
    archive.writeRecord(name, bytes.data(), bytes.size());
  };
  Pickler pickler;
  pickler.add(fields);
  pickler.add_state_dict(tensors);
  add_record("data.pkl", pickler.finish());
  int64_t key = 0;
  for (const NamedTensor& named : tensors) {
    std::string bytes;
    for_each_host_chunk(named.tensor, [&bytes](std::string_view piece) { bytes += piece; });
    add_record(cat("data/", key++), bytes);
  }
  archive.writeEndOfFile();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace cairn
