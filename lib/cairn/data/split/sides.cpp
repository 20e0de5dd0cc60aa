#include "cairn/data/split/sides.h"

#include <algorithm>
#include <set>

#include "cairn/core/findings.h"
#include "cairn/data/split/copies.h"
#include "cairn/data/split/holdout.h"

namespace cairn {
namespace {

/// `sides` and `firsts` go on through the validation data, if that is a dataset of its own.
void leave_out_copies(const DatasetSource& source, const Dataset& train,
                      const std::vector<int64_t>& firsts, std::string& sides) {
  const Config& config = source.config;
  std::vector<uint8_t> seen_on(sides.size());
  const auto seen = [&](size_t sample) -> uint8_t& {
    return seen_on[static_cast<size_t>(firsts[sample])];
  };
  constexpr uint8_t kInTraining = 1;
  constexpr uint8_t kInValidation = 2;
  for (size_t i = 0; i < sides.size(); ++i) {
    seen(i) |= sides[i] == kTrains ? kInTraining : kInValidation;
  }
  Findings copies;
  int64_t affected = 0;
  for (size_t i = 0; i < sides.size(); ++i) {
    if (seen(i) != kInTraining + kInValidation) continue;
    if (sides[i] == kValidates) {
      ++affected;
    } else {
      copies.add(train.sample_origin(static_cast<int64_t>(i)));
      sides[i] = kLeftOut;
    }
  }
  if (affected == 0) return;
  const bool is_most = 2 * affected > std::ranges::count(sides, kValidates);
  if ((is_most && !config.data.val_copies && !source.is_under_way()) ||
      sides.find(kTrains) == std::string::npos) {
    refuse(counted(affected, "validation image is", "validation images are"),
           " in the training data too, as ", copies.list(),
           "; that is most of them, so choose other data, or set data.val_copies to drop or keep");
  }
  log::info("data: leaving out ", counted(copies.count(), "training image"),
            " that the validation data has too: ", copies.list());
}

void leave_out_groups(const Dataset& train, const Dataset& val, std::string& sides) {
  const auto group_of = [](const Dataset& data, int64_t index) {
    return std::get<std::string>(data.value(index, kGroupField));
  };
  std::set<std::string> scored;
  for (int64_t index = 0; index < val.size(); ++index) scored.insert(group_of(val, index));
  scored.erase("");
  int64_t count = 0;
  for (int64_t index = 0; index < train.size(); ++index) {
    if (!scored.contains(group_of(train, index))) continue;
    sides[static_cast<size_t>(index)] = kLeftOut;
    ++count;
  }
  if (count == train.size()) {
    refuse("every group of data.group_column is in the validation data too; choose other data");
  }
  if (count > 0) {
    log::info("data: leaving out ", counted(count, "training image"),
              " whose groups the validation data has too");
  }
}

}  // namespace

std::string choose_sides(const DatasetSource& source, const Dataset& train, const Dataset* val,
                         HashLedger& ledger) {
  const Config& config = source.config;
  const DataConfig& data = config.data;
  const auto require_groups = [&config](const Dataset& one, const char* key) {
    if (one.find_field(kGroupField) != nullptr) return;
    config.refuse_key("data.group_column", "is ", in_quotes(config.data.group_column.value()),
                      ", but ", key, " is not a table or shards with such a column");
  };
  if (data.group_column) require_groups(train, "data.train");
  // Whoever gives the same data twice wants to score what is trained on.
  const bool is_meant = val != nullptr && data.val == data.train &&
                        data.more_val == data.more_train &&
                        train.fingerprint() == val->fingerprint();
  const bool drops_copies = data.val_copies != "keep" && !is_meant;
  const bool joins_copies =
      val == nullptr && data.split_by != "name" && data.split_by != "position";
  const std::vector<int64_t> firsts =
      drops_copies || joins_copies ? find_copies(train, val, ledger) : std::vector<int64_t>();
  std::string sides(static_cast<size_t>(train.size()), kTrains);
  if (val == nullptr) {
    const std::vector<bool> held =
        hold_out(train, find_groups(train, config, firsts), config, source.labels);
    std::ranges::transform(held, sides.begin(),
                           [](bool is_held) { return is_held ? kValidates : kTrains; });
  } else {
    sides.append(static_cast<size_t>(val->size()), kValidates);
  }
  if (drops_copies) leave_out_copies(source, train, firsts, sides);
  if (val != nullptr && data.group_column && !is_meant) {
    require_groups(*val, "data.val");
    leave_out_groups(train, *val, sides);
  }
  return sides.substr(0, static_cast<size_t>(train.size()));
}

}  // namespace cairn
