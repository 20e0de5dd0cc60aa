#pragma once

#include <map>

#include "cairn/interpreter/segments.h"

namespace cairn {

/// Runs a program through LibTorch's dispatcher, so that autograd and autocast see each operator
/// as they would in Python. Each value is freed after its last use.
class Interpreter {
 public:
  using Block = std::function<at::Tensor(const at::Tensor&)>;
  /// Returns `block(input)`, and may run the block again later.
  using BlockRunner = std::function<at::Tensor(const Block& block, const at::Tensor& input)>;

  /// `state` has the tensor for each name of the program's state. With `fuses`, it calls
  /// `fuse_kernels` on the program.
  Interpreter(Program program, const std::map<std::string, at::Tensor>& state, bool fuses);

  /// New tensors are made on the device of the first input. With `run_block`, each segment goes
  /// through that, and this object must outlive the backward pass.
  std::vector<at::Tensor> run(const std::vector<at::Tensor>& inputs,
                              const BlockRunner& run_block = nullptr) const;

 private:
  struct Frame {
    std::vector<c10::IValue> values;
    at::Device device;

    c10::IValue read(const Operand& operand) const;
    void write(const Operand& operand, c10::IValue value);
  };

  void run_steps(size_t first, size_t end, Frame& frame) const;
  static void run_step(const Step& step, Frame& frame);
  void run_segment(const Segment& segment, Frame& frame, const BlockRunner& run_block) const;

  Program program_;
  std::vector<c10::IValue> initial_;
  std::vector<std::vector<size_t>> last_uses_;  ///< The slots to free after each step.
  std::vector<Segment> segments_;
};

}  // namespace cairn
