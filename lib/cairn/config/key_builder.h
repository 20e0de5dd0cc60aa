#pragma once

#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "cairn/config/key.h"

namespace cairn {

/// Makes a `Key` from a member of `Config`, taking the value's type from the member's.
class KeyBuilder {
 public:
  template <class T>
  KeyBuilder(const char* name, T& member, Json default_value, const char* meaning) {
    key_.name = name;
    key_.meaning = meaning;
    key_.default_value = std::move(default_value);
    bind(member);
  }

  // Each of these changes the key and returns this builder, so that calls can be chained.

  /// Sets the numbers that the key accepts, or that each entry of its list does.
  KeyBuilder& within(Range range) { return with(key_.range, range); }
  /// Accepts the numbers from `low` to `high`, including both.
  KeyBuilder& within(double low, double high) { return within({.low = low, .high = high}); }
  /// Accepts only these words.
  KeyBuilder& one_of(std::vector<std::string> words) {
    return with(key_.choices, std::move(words));
  }
  /// Accepts only a list of that length.
  KeyBuilder& length(size_t count) { return with(key_.list_length, count); }
  /// Makes a string an absolute path, starting from the working folder.
  KeyBuilder& path() { return with(key_.type, ValueType::kPath); }
  /// Lets a value also be a list. The member gets the first entry, and `rest` the others.
  template <class T>
  KeyBuilder& or_list(std::vector<T>& rest) {
    key_.get = [first = key_.get, &rest] {
      Json all = rest;
      all.insert(all.begin(), first());
      return rest.empty() ? all.front() : all;
    };
    key_.set = [first = key_.set, &rest](const Json& value) {
      first(value.is_array() ? value.at(0) : value);
      rest.clear();
      for (size_t i = 1; value.is_array() && i < value.size(); ++i) rest.push_back(value.at(i));
    };
    return with(key_.may_be_list, true);
  }
  /// Lets an integer be written as a size, such as `8GiB`.
  KeyBuilder& bytes() { return with(key_.type, ValueType::kBytes); }
  /// Refuses a config that leaves the key at its default.
  KeyBuilder& required() { return with(key_.required, true); }
  /// Sets what a resume does if the value differs from the checkpoint's.
  KeyBuilder& on_resume(OnResume effect) { return with(key_.on_resume, effect); }
  /// Refuses the key for a task and a model of which neither has the feature.
  KeyBuilder& only_for(Feature feature) { return with(key_.feature, feature); }
  /// Refuses the key in a run for which `holds` is true. `run` describes such a run.
  KeyBuilder& unless(Exclusion exclusion) {
    return with(key_.exclusion, std::optional(std::move(exclusion)));
  }
  /// Makes the default mean the checkpoint's value, or in a new run the one that is given here.
  KeyBuilder& sticky() { return sticky(key_.default_value); }
  KeyBuilder& sticky(Json in_new_run) {
    key_.sticky.emplace(std::move(in_new_run));
    return *this;
  }
  /// Makes the value go with the weights, into an export and into a run that starts from them.
  KeyBuilder& describes_model() { return with(key_.describes_model, true); }
  /// Accepts another name for the key, such as the one that timm has for it.
  KeyBuilder& alias(std::string name) {
    key_.aliases.push_back(std::move(name));
    return *this;
  }

  const Key& key() const { return key_; }

 private:
  template <class T>
  KeyBuilder& with(T& field, T value) {
    field = std::move(value);
    return *this;
  }

  template <class T>
  void bind(T& member) {
    describe(member);
    key_.get = [&member] { return Json(member); };
    key_.set = [&member](const Json& value) { member = value.get<T>(); };
  }

  /// An optional's default is the word for "no value": "auto" or null.
  template <class T>
  void bind(std::optional<T>& member) {
    describe(T{});
    key_.may_be_null = key_.default_value.is_null();
    key_.may_be_auto = !key_.may_be_null;
    const bool is_auto = key_.may_be_auto;
    key_.get = [&member, is_auto] {
      if (member) return Json(*member);
      return is_auto ? Json("auto") : Json();
    };
    key_.set = [&member, is_auto](const Json& value) {
      member.reset();
      if (is_auto ? value != "auto" : !value.is_null()) member = value.get<T>();
    };
  }

  void describe(bool /*example*/) { key_.type = ValueType::kBoolean; }
  void describe(int64_t /*example*/) { key_.type = ValueType::kInteger; }
  void describe(double /*example*/) { key_.type = ValueType::kNumber; }
  void describe(const std::string& /*example*/) { key_.type = ValueType::kWord; }
  template <class T>
  void describe(const std::vector<T>& /*example*/) {
    describe(T{});
    key_.is_list = true;
  }

  template <class T>
  void describe(const std::map<std::string, T>& /*example*/) {
    describe(T{});
    key_.is_map = true;
  }

  Key key_;
};

}  // namespace cairn
