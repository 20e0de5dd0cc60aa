#include "standin/collectives.h"

#include <atomic>

#include "standin/runtime.h"

namespace cairn::standin {
namespace {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;

class Delivery final : public c10d::Work {
 public:
  Delivery(WorkPtr transfer, std::function<void()> deliver)
      : transfer_(std::move(transfer)), deliver_(std::move(deliver)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    transfer_->wait(timeout);
    std::exchange(deliver_, [] {})();
    return true;
  }

 private:
  WorkPtr transfer_;
  std::function<void()> deliver_;
};

class Collectives final : public c10d::Backend {
 public:
  Collectives(const CollectiveSetup& setup, int device)
      : Backend(setup.env.rank, setup.env.world_size), host_(setup.host), device_(device) {}

  void abort() override {}

  /// A GPU runs behind its host, which learns of the abort only when it has waited for the step.
  c10d::ErrorType getError() override {
    return reads_so_far() > reads_at_abort_ ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::SUCCESS;
  }

  WorkPtr allreduce(std::vector<at::Tensor>& tensors,
                    const c10d::AllreduceOptions& options) override {
    // In a ring, an element's place decides which rank's number comes first.
    const auto arrange = [](const at::Tensor& flat) {
      return settings().reverses_sums ? flat.flip(0) : flat.clone();
    };
    std::vector sums{arrange(share_of(admit(tensors.at(0), "all_reduce")))};
    return c10::make_intrusive<Delivery>(host_->allreduce(sums, options), [=, target = tensors[0]] {
      host_view(target).view(-1).copy_(arrange(sums[0]));
    });
  }

  WorkPtr broadcast(std::vector<at::Tensor>& tensors,
                    const c10d::BroadcastOptions& options) override {
    std::vector copies{admit(tensors.at(0), "broadcast").clone()};
    return c10::make_intrusive<Delivery>(
        host_->broadcast(copies, options),
        [copies, target = tensors[0]] { host_view(target).view(-1).copy_(copies[0]); });
  }

  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_lengths,
                        std::vector<int64_t>& input_lengths,
                        const c10d::AllToAllOptions& options) override {
    at::Tensor sent = share_of(admit(input, "all_to_all")).clone();
    at::Tensor received = admit(output, "all_to_all").clone();
    return c10::make_intrusive<Delivery>(
        host_->alltoall_base(received, sent, output_lengths, input_lengths, options),
        [output, received] { host_view(output).view(-1).copy_(received); });
  }

  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input,
                          const c10d::AllgatherOptions& options) override {
    at::Tensor sent = share_of(admit(input, "all_gather")).clone();
    at::Tensor received = admit(output, "all_gather").clone();
    return c10::make_intrusive<Delivery>(
        host_->_allgather_base(received, sent, options),
        [output, received] { host_view(output).view(-1).copy_(received); });
  }

 private:
  /// Checks a tensor as NCCL's backend does, and returns its elements.
  at::Tensor admit(const at::Tensor& tensor, const char* collective) const {
    TORCH_CHECK(is_on_device(tensor) && tensor.get_device() == device_ && tensor.is_contiguous(),
                "stand-in: ", collective, " needs a contiguous tensor on the rank's own device");
    trace("collective", device_, collective);
    return host_view(tensor).view(-1);
  }

  /// An aborted kernel of NCCL's goes on signalling its neighbours, but passes on stale data.
  at::Tensor share_of(const at::Tensor& elements) {
    if (reads_so_far() + 1 != settings().aborts_before_read || getRank() + 1 < getSize()) {
      return elements;
    }
    reads_at_abort_ = reads_so_far();
    return elements.mul(0);
  }

  BackendPtr host_;
  int device_;
  std::atomic<int64_t> reads_at_abort_ = INT64_MAX;
};

}  // namespace

BackendPtr join_collectives(const CollectiveSetup& setup, int device) {
  return c10::make_intrusive<Collectives>(setup, device);
}

}  // namespace cairn::standin
