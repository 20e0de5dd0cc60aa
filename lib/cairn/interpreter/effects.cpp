#include "cairn/interpreter/effects.h"

#include <algorithm>
#include <numeric>

namespace cairn {
namespace {

bool may_return_its_input(const Step& step) {
  if (step.schema == nullptr) return false;
  // These do so without declaring it.
  if (step.is("aten::type_as") || step.schema->name().ends_with("dropout")) return true;
  return std::ranges::any_of(step.schema->returns(), [](const c10::Argument& result) {
    return result.alias_info() != nullptr;
  });
}

bool updates_statistics(const Step& step) {
  const c10::IValue trains =
      step.constant(step.is("aten::instance_norm") ? "use_input_stats" : "training");
  return step.slot_of("running_mean") && trains.isBool() && trains.toBool();
}

double number_or(const c10::IValue& value, double otherwise) {
  return value.isDouble() || value.isInt() ? value.toScalar().toDouble() : otherwise;
}

/// The share of the written tensor's old value that the step leaves.
double decay_in(const Step& step, const Effects& effects) {
  if (updates_statistics(step)) return 1 - number_or(step.constant("momentum"), 1);
  if (step.is("aten::add_") || step.is("aten::sub_") || step.is("aten::addcmul_")) return 1;
  if (step.is("aten::mul_")) return number_or(step.constant("other"), 0);
  if (step.is("aten::lerp_")) return 1 - number_or(step.constant("weight"), 1);
  // Python's `self.total += x` ends by assigning the buffer to itself.
  const auto from = step.slot_of("src");
  const auto to = step.slot_of("self");
  return step.is("aten::copy_") && from && to && effects.base_of(*from) == effects.base_of(*to) ? 1
                                                                                                : 0;
}

}  // namespace

std::vector<size_t> written_slots(const Step& step) {
  std::vector<size_t> slots;
  if (step.schema == nullptr || step.is("aten::detach_")) return slots;
  const bool has_statistics = updates_statistics(step);
  for (size_t i = 0; i < step.arguments.size(); ++i) {
    const c10::Argument& declared = step.schema->arguments()[i];
    if ((declared.alias_info() != nullptr && declared.alias_info()->isWrite()) ||
        (has_statistics && declared.name().starts_with("running_"))) {
      step.arguments[i].add_slots(slots);
    }
  }
  return slots;
}

Effects::Effects(const Program& program)
    : bases_(program.slot_count), writers_(program.slot_count) {
  std::iota(bases_.begin(), bases_.end(), 0);
  for (size_t index = 0; index < program.steps.size(); ++index) {
    const Step& step = program.steps[index];
    for (const size_t slot : written_slots(step)) writers_[bases_[slot]].push_back(index);
    if (!may_return_its_input(step) || step.reads().empty()) continue;
    const size_t base = bases_[step.slot_of("out").value_or(step.reads().front())];
    for (const size_t slot : step.fills()) bases_[slot] = base;
  }
}

bool Effects::is_written(size_t slot, size_t first, size_t end) const {
  const std::vector<size_t>& writers = writers_[bases_[slot]];
  const auto next = std::ranges::lower_bound(writers, first);
  return next != writers.end() && *next < end;
}

BufferUpdates find_buffer_updates(const Program& program) {
  const Effects effects(program);
  const std::map<size_t, std::string> names(program.state.begin(), program.state.end());
  BufferUpdates updates;
  for (const Step& step : program.steps) {
    for (const size_t slot : written_slots(step)) {
      const auto found = names.find(effects.base_of(slot));
      if (found == names.end()) continue;
      const std::string& name = found->second;
      updates.decays.try_emplace(name, 1).first->second *= decay_in(step, effects);
      if (!updates_statistics(step) && !name.ends_with("num_batches_tracked")) {
        updates.are_statistics = false;
      }
    }
  }
  return updates;
}

bool depends_on_strides(const Program& program) {
  const Effects effects(program);
  const std::vector<std::vector<size_t>> readers = program.readers();
  // By base, the last step that reads any of the slots so far.
  std::vector<size_t> needed_until(program.slot_count, 0);
  const auto note = [&](size_t slot) {
    size_t& last = needed_until[effects.base_of(slot)];
    if (!readers[slot].empty()) last = std::max(last, readers[slot].back());
  };
  for (const auto& entry : program.state) needed_until[entry.first] = program.steps.size();
  std::ranges::for_each(program.inputs, note);
  for (size_t index = 0; index < program.steps.size(); ++index) {
    const Step& step = program.steps[index];
    const std::string name = step.schema == nullptr ? "" : step.schema->name();
    // The strides decide whether these return a view or a copy. That matters if one of the two is
    // written to while the other is still needed.
    const bool may_copy = name == "aten::view" || name == "aten::view_as" ||
                          name == "aten::reshape" || name == "aten::flatten";
    const auto input = step.slot_of("self");
    if ((may_copy && input && needed_until[effects.base_of(*input)] > index &&
         effects.is_written(*input, index, program.steps.size())) ||
        name.starts_with("aten::as_strided") || name == "aten::sym_stride" ||
        name == "aten::view_as_complex" || step.label.starts_with("aten.view.dtype")) {
      return true;
    }
    std::ranges::for_each(step.fills(), note);
  }
  return false;
}

}  // namespace cairn
