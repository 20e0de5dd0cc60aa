#include "cairn/formats/hdf5.h"

namespace cairn {

std::unique_ptr<Hdf5File> open_hdf5(const Path& path) {
  refuse("cannot read ", path, ": this build has no HDF5; install that library and build again");
}

}  // namespace cairn
