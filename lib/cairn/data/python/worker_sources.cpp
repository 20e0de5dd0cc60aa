#include "cairn/data/python/worker_sources.h"

namespace cairn {

const char* worker_script() {
  return
#include "python/worker/cairn_boot.py.inc"
      ;
}

Json worker_modules() {
  Json modules;
  modules["cairn_importing"] =
#include "python/worker/cairn_importing.py.inc"
      ;
  modules["cairn_channel"] =
#include "python/worker/cairn_channel.py.inc"
      ;
  modules["cairn_seeding"] =
#include "python/worker/cairn_seeding.py.inc"
      ;
  modules["cairn_tables"] =
#include "python/worker/cairn_tables.py.inc"
      ;
  modules["cairn_batches"] =
#include "python/worker/cairn_batches.py.inc"
      ;
  modules["cairn_pairs"] =
#include "python/worker/cairn_pairs.py.inc"
      ;
  modules["cairn_metrics"] =
#include "python/worker/cairn_metrics.py.inc"
      ;
  modules["cairn_serving"] =
#include "python/worker/cairn_serving.py.inc"
      ;
  return modules;
}

}  // namespace cairn
