#pragma once

#include <chrono>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "cairn/launch/placement.h"

// c10d's constructors change between versions of LibTorch, so only these functions call them.
namespace cairn {

using StorePtr = c10::intrusive_ptr<c10d::Store>;
using BackendPtr = c10::intrusive_ptr<c10d::Backend>;

StorePtr join_store(const Placement& place, std::chrono::milliseconds timeout);

BackendPtr join_gloo(const StorePtr& store, const Placement& place,
                     std::chrono::milliseconds timeout);

/// The calling thread must be bound to `device`.
BackendPtr join_nccl(const StorePtr& store, const Placement& place, at::Device device,
                     std::chrono::milliseconds timeout);

}  // namespace cairn
