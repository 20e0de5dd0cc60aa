#include "cairn/train/callback_list.h"

#include <c10/core/GradMode.h>

#include <algorithm>

namespace cairn {
namespace {

std::vector<CallbackFactory>& callback_factories() {
  static std::vector<CallbackFactory> all{{.name = "early_stopping", .make = make_early_stopping}};
  return all;
}

bool is_registered_callback(const std::string& name) {
  return std::ranges::count(callback_factories(), name, &CallbackFactory::name) > 0;
}

}  // namespace

void register_callback(CallbackFactory factory) {
  if (is_registered_callback(factory.name)) {
    fail("there already is a callback named ", in_quotes(factory.name));
  }
  callback_factories().push_back(std::move(factory));
}

CallbackList::CallbackList(const Config& config) {
  for (const CallbackFactory& factory : callback_factories()) {
    if (auto callback = factory.make(config)) {
      callbacks_.emplace_back(factory.name, std::move(callback));
    }
  }
}

void CallbackList::require_registered(const Checkpoint& checkpoint) {
  const Json saved = checkpoint.manifest.scalars.value(kPartName, Json::object());
  for (const auto& entry : saved.items()) {
    if (is_registered_callback(entry.key())) continue;
    refuse(checkpoint.folder, " was trained with the callback ", in_quotes(entry.key()),
           ", which this program lacks; resume with the program that began the run, or pass "
           "--allow-changes to go on without it");
  }
}

void CallbackList::on_step_end(const Progress& progress, Model& model, const Json& event) {
  const c10::AutoGradMode no_graph(false);
  for (const auto& [name, callback] : callbacks_) callback->on_step_end(progress, model, event);
}

void CallbackList::on_validation_end(const Progress& progress, const Json& event) {
  for (const auto& [name, callback] : callbacks_) callback->on_validation_end(progress, event);
}

std::optional<std::string> CallbackList::should_stop(const Progress& progress) const {
  for (const auto& [name, callback] : callbacks_) {
    if (auto reason = callback->should_stop(progress)) return reason;
  }
  return std::nullopt;
}

Json CallbackList::scalars() const {
  Json all;
  for (const auto& [name, callback] : callbacks_) {
    if (Json own = callback->state(); !own.is_null()) all[name] = std::move(own);
  }
  return all;
}

void CallbackList::restore_scalars(const Json& saved) {
  for (const auto& [name, callback] : callbacks_) {
    if (saved.contains(name)) callback->load_state(saved.at(name));
  }
}

}  // namespace cairn
