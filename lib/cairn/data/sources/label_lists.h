#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "cairn/data/dataset.h"

namespace cairn {

// Labels that give an image any number of classes.

/// The combinations of classes that occur in a source. A sample has only the number of its own.
using LabelSets = std::vector<std::vector<int64_t>>;

void pack_label_sets(std::string& packed, const LabelSets& sets);
/// Removes them from the start of `packed`.
LabelSets take_label_sets(std::string_view& packed);

/// Returns `data.label_separator`, if it is set.
std::optional<char> chosen_label_separator(const Config& config);

/// Returns that, or else the character between the classes in these labels of a table, if they have
/// any. It doubts labels that could be read in two ways.
std::optional<char> find_label_separator(const DatasetSource& source,
                                         const std::set<std::string>& labels);

/// Returns the names or numbers in a label that is a list in JSON, or nothing for any other.
std::optional<std::vector<std::string>> parse_label_list(const std::string& label);

/// Returns the parts of such a list, or else those between any of the separators.
std::vector<std::string> split_label(const std::string& label, std::string_view separators);

}  // namespace cairn
