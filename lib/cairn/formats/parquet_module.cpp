#include <dlfcn.h>

#include "cairn/core/error.h"
#include "cairn/formats/shard.h"

namespace cairn {

// Arrow brings over a hundred libraries with it, which would cost every start 50 ms and 20 MiB.
const ShardReader& parquet_reader() {
  static const ShardReader& reader = *[] {
    void* const module = ::dlopen("libcairn_parquet.so", RTLD_NOW | RTLD_LOCAL);
    const void* const found = module == nullptr ? nullptr : ::dlsym(module, "kCairnParquetReader");
    if (found == nullptr) {
      // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps a message for each thread
      const char* const cause = ::dlerror();
      refuse("this build reads no Parquet; install Arrow's libparquet and build again (", cause,
             ")");
    }
    return static_cast<const ShardReader*>(found);
  }();
  return reader;
}

}  // namespace cairn
