#pragma once

#include "cairn/data/python/workers.h"

// A Python dataset resumes exactly if each sample follows from its index and its seed. These try
// that on a few samples.
namespace cairn {

/// What some samples that are spread over a dataset have shown.
struct Probes {
  /// For each pair of samples, in the order in which `probe` takes them by default.
  std::vector<std::string> fingerprints;
  std::vector<std::string> coarse_fingerprints;
  /// The greatest sizes that each of a draw's tensors has had, for one sample.
  std::vector<std::vector<int64_t>> largest;
  int64_t bytes_per_sample = 0;  ///< The most.
};

/// Draws up to 64 samples, and fewer if they are large. With a `reversed_count`, it draws that many
/// of the same pairs, from the last to the first.
Probes probe(Workers& workers, const Dataset& data, std::optional<size_t> reversed_count = {});

/// Returns what `require_same` needs to know of workers that have made these probes.
Json testimony_of(const Workers& workers, const Probes& probes);

/// These refuse a dataset that is not the one in the testimony of other processes, and name the
/// likely cause.
void require_same_tables(const Workers& workers, const Json& testimony);
void require_same_samples(Workers& workers, const Dataset& data, const Probes& reversed,
                          const Json& testimony);

}  // namespace cairn
