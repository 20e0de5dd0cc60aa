#include "cairn/dist/process_group.h"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

#include "cairn/device/device.h"
#include "cairn/device/select.h"
#include "cairn/device/tensors.h"

namespace cairn {
namespace {

/// Gloo's threads let go of a tensor some time after its collective is done. They get one that does
/// not own its memory, so that the memory tracker does not depend on their timing.
at::Tensor borrowed(const at::Tensor& tensor) {
  return tensor.is_cpu()
             ? at::from_blob(bytes_of(tensor).data(), {tensor.numel()}, tensor.options())
             : tensor;
}

/// Messages stay out of the tensor allocator, so that ranks can talk when it has nothing left.
template <class Container>
at::Tensor as_tensor(Container& values, at::ScalarType type) {
  return at::from_blob(values.data(), {std::ssize(values)}, type);
}

/// In a report of `all_or_none`, in place of an exit code.
constexpr char kOutOfMemory = 'M';

}  // namespace

ProcessGroup::ProcessGroup(DistEnv env, double timeout_s) : env_(std::move(env)) {
  if (!env_.launched) return;
  watchdog_.emplace(timeout_s);
  transport_ = join_c10d(env_, timeout_s);
}

ProcessGroup::ProcessGroup(DistEnv env, std::unique_ptr<Transport> transport)
    : env_(std::move(env)), transport_(std::move(transport)) {}

void ProcessGroup::expect_progress() {
  if (watchdog_) watchdog_->expect_progress();
}

// The leak is meant, as `shutdown` explains.
// NOLINTBEGIN(bugprone-unhandled-exception-at-new,clang-analyzer-cplusplus.NewDeleteLeaks)
ProcessGroup::~ProcessGroup() {
  if (transport_) std::ignore = new std::shared_ptr(std::move(transport_));
}
// NOLINTEND(bugprone-unhandled-exception-at-new,clang-analyzer-cplusplus.NewDeleteLeaks)

std::string ProcessGroup::connect_device(const Config& config, const Device& device) {
  const std::string library = ranks_share_a_gpu(config, env_) ? "" : device.collective_library();
  if (config.dist.backend == "nccl" && library.empty()) {
    config.refuse_key("dist.backend", "is nccl, which needs a GPU for each rank; set it to auto");
  }
  if (!transport_) return "none";
  const bool uses_library = !any(library.empty() || config.dist.backend == "gloo");
  const std::vector<std::string> processes = gather(PeerProcess::describe_own());
  leader_ = PeerProcess::find(processes.front());
  // A lone rank keeps nobody waiting, and may be stopped for a debugger.
  const double silence_s = size() > 1 ? config.dist.silence_s : config.dist.timeout_s;
  if (watchdog_) {
    watchdog_->set_limits(config.dist.timeout_s, std::min(silence_s, config.dist.timeout_s));
  }
  transport_->connect_device(config, device, uses_library, processes);
  if (uses_library) warm_up_collectives(device.where(), config.train.is_any_layout());
  return uses_library ? library : "gloo";
}

void ProcessGroup::warm_up_collectives(at::Device device, bool exchanges) {
  // Small and large messages take different protocols.
  for (const int64_t each : {int64_t{1}, (int64_t{1} << 20) / size() + 1}) {
    at::Tensor both;
    all_or_none([&] { both = at::zeros({2, each * size()}, device); });
    all_reduce(both);
    broadcast_tensor(both);
    if (!exchanges || size() == 1) continue;
    all_to_all_async(both[0], both[1])();
    all_gather_async(both[0])();
  }
}

Completion ProcessGroup::all_reduce_async(const at::Tensor& tensor) {
  if (!transport_) return [] {};
  return transport_->all_reduce_async(tensor);
}

void ProcessGroup::all_reduce(const at::Tensor& tensor) {
  all_reduce_async(borrowed(tensor))();
}

bool ProcessGroup::sees_leader_running() const {
  return leader_ && leader_->is_running();
}

void ProcessGroup::confirm_sums() {
  if (transport_) transport_->confirm_sums();
}

void ProcessGroup::broadcast_tensor(const at::Tensor& tensor) {
  broadcast_async(tensor, 0)();
}

Completion ProcessGroup::broadcast_async(const at::Tensor& tensor, int root) {
  if (!transport_) return [] {};
  return transport_->broadcast_async(borrowed(tensor), root);
}

Completion ProcessGroup::all_to_all_async(const at::Tensor& from, const at::Tensor& into) {
  return transport_->all_to_all_async(borrowed(from), borrowed(into));
}

Completion ProcessGroup::all_gather_async(const at::Tensor& tensor) {
  return transport_->all_gather_async(borrowed(tensor));
}

bool ProcessGroup::any(bool says) {
  std::array<int64_t, 1> count{says ? 1 : 0};
  all_reduce(as_tensor(count, at::kLong));
  return count.front() > 0;
}

int64_t ProcessGroup::min(int64_t value) {
  return std::ranges::min(gather(value));
}

std::string ProcessGroup::broadcast_bytes(std::string bytes) {
  std::vector<int64_t> length{std::ssize(bytes)};
  broadcast_tensor(as_tensor(length, at::kLong));
  bytes.resize(static_cast<size_t>(length.front()));
  if (!bytes.empty()) broadcast_tensor(as_tensor(bytes, at::kByte));
  return bytes;
}

std::vector<std::string> ProcessGroup::gather_bytes(const std::string& bytes) {
  // Each rank fills its own part of a row of zeros, so summing gathers.
  std::vector<int64_t> lengths(static_cast<size_t>(size()));
  lengths[static_cast<size_t>(rank())] = std::ssize(bytes);
  all_reduce(as_tensor(lengths, at::kLong));
  std::vector<int64_t> starts(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), starts.begin() + 1);
  std::string row(static_cast<size_t>(starts.back()), '\0');
  std::ranges::copy(bytes, row.begin() + starts[static_cast<size_t>(rank())]);
  if (!row.empty()) all_reduce(as_tensor(row, at::kByte));

  std::vector<std::string> texts(lengths.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    texts[i].assign(row.begin() + starts[i], row.begin() + starts[i + 1]);
  }
  return texts;
}

void ProcessGroup::all_or_none(const std::function<void()>& work) {
  std::exception_ptr own;
  std::string report;  // The exit code as one byte, then the message.
  try {
    work();
  } catch (const c10::OutOfMemoryError& error) {
    report = cat(kOutOfMemory, error.what_without_backtrace());
  } catch (...) {
    own = std::current_exception();
    const Failure failure = describe_failure(own);
    report = cat(static_cast<char>(failure.code), "rank ", rank(), ": ", failure.message);
  }
  std::vector<std::string> reports;
  try {
    reports = gather(report);
  } catch (const PeerError&) {
    if (!own) throw;
  }
  if (own) std::rethrow_exception(own);
  for (const std::string& other : reports) {
    if (!other.empty() && other.front() != kOutOfMemory) {
      throw PeerError(static_cast<ExitCode>(other.front()), other.substr(1));
    }
  }
  for (size_t from = 0; from < reports.size(); ++from) {
    if (!reports[from].empty()) {
      throw SharedOutOfMemory(static_cast<int>(from), reports[from].substr(1), !report.empty());
    }
  }
}

void ProcessGroup::on_leader(const std::function<void()>& work) {
  all_or_none([&] {
    if (is_leader()) work();
  });
}

void ProcessGroup::shutdown() {
  if (!transport_) return;
  // NCCL's watchdog polls the store, so it stops before rank 0, which serves the store, can exit.
  const WaitingForPeers waiting;
  transport_->disconnect_device();
  try {
    any(false);
  } catch (const LostContact&) {
    return;  // All work is done, so it does not matter who has left first.
  }
  transport_.reset();
}

}  // namespace cairn
