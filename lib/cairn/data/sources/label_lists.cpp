#include "cairn/data/sources/label_lists.h"

#include <algorithm>

#include "cairn/core/findings.h"
#include "cairn/data/sources/sections.h"

namespace cairn {

void pack_label_sets(std::string& packed, const LabelSets& sets) {
  std::string all;
  for (const std::vector<int64_t>& set : sets) pack_section(all, set);
  pack_section(packed, all);
}

LabelSets take_label_sets(std::string_view& packed) {
  LabelSets sets;
  for (std::string_view all = view_section(packed); !all.empty();) {
    sets.push_back(take_section<std::vector<int64_t>>(all));
  }
  return sets;
}

std::optional<char> chosen_label_separator(const Config& config) {
  const auto& chosen = config.data.label_separator;
  if (!chosen) return std::nullopt;
  if (chosen->size() != 1) config.refuse_key("data.label_separator", "must be one character");
  return chosen->front();
}

std::optional<char> find_label_separator(const DatasetSource& source,
                                         const std::set<std::string>& labels) {
  if (const auto chosen = chosen_label_separator(source.config)) return chosen;
  const auto example_with = [&labels](char separator) {
    return std::ranges::find_if(labels, [separator](const std::string& label) {
      const bool is_numbers = label.find_first_not_of("0123456789[] ") == std::string::npos;
      return label.find(separator) != std::string::npos && !parse_label_list(label) &&
             (separator != ' ' || !is_numbers);
    });
  };
  std::optional<char> found;
  for (const char separator : {';', '|', ',', ' '}) {
    const auto example = example_with(separator);
    // Beside another separator, spaces are part of the names.
    if (example == labels.end() || (found && separator == ' ')) continue;
    if (found || separator == ' ') {
      doubt(source.is_under_way(), source.path, ": the label ", in_quotes(*example),
            " may be one class or several; set data.label_separator, ",
            "such as to \";\" if no label has several");
    }
    if (!found) found = separator;
  }
  const auto has_space = [](const std::string& label) {
    return label.find(' ') != std::string::npos && !parse_label_list(label);
  };
  return !found && std::ranges::any_of(labels, has_space) ? ' ' : found;
}

std::optional<std::vector<std::string>> parse_label_list(const std::string& label) {
  const auto list = label.starts_with('[') ? parse_json<nlohmann::json>(label) : nlohmann::json();
  if (!list.is_array()) return std::nullopt;
  std::vector<std::string> parts;
  for (const nlohmann::json& part : list) {
    if (!part.is_string() && !part.is_number()) return std::nullopt;
    parts.push_back(part.is_string() ? part.get<std::string>() : part.dump());
    if (parts.back().find('\0') != std::string::npos) return std::nullopt;
  }
  std::erase(parts, "");
  return parts;
}

std::vector<std::string> split_label(const std::string& label, std::string_view separators) {
  if (auto parts = parse_label_list(label)) return std::move(*parts);
  // pandas writes a list as ['cat', 'dog'].
  const std::string_view marks = label.starts_with('[') ? "[]'\" " : " ";
  if (label.starts_with("['") && label.find("', '") != std::string::npos) separators = ",";
  std::vector<std::string> parts;
  for (size_t start = 0, end = 0; start < label.size(); start = end + 1) {
    end = std::min(label.find_first_of(separators, start), label.size());
    std::string part = label.substr(start, end - start);
    part.erase(part.find_last_not_of(marks) + 1).erase(0, part.find_first_not_of(marks));
    if (!part.empty()) parts.push_back(std::move(part));
  }
  return parts;
}

}  // namespace cairn
