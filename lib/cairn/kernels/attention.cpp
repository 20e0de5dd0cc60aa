#include <ATen/ops/scaled_dot_product_attention.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cmath>

#include "cairn/kernels/avx2/tokens.h"
#include "cairn/kernels/support.h"
#include "cairn/kernels/tokens.h"

namespace cairn::kernels {
namespace {

/// A tensor of N x heads x tokens x width, as one matrix for each head of each sample.
class HeadMatrices {
 public:
  explicit HeadMatrices(at::Tensor tensor)
      : tensor_(std::move(tensor)), starts_(row_starts(tensor_.size(2), tensor_.stride(2))) {}

  /// Returns new ones of that shape, with a token's heads side by side as the next layer takes
  /// them.
  static HeadMatrices shaped_like(const at::Tensor& like) {
    return HeadMatrices(
        at::empty({like.size(0), like.size(2), like.size(1), like.size(3)}).transpose(1, 2));
  }

  const at::Tensor& tensor() const { return tensor_; }

  /// Returns up to `most` of a matrix's rows.
  template <class T = const float>
  avx2::ScatteredRows<T> rows(int64_t matrix, int64_t first = 0, int64_t most = INT64_MAX) const {
    const int64_t heads = tensor_.size(1);
    return {.base = data_of<T>(tensor_) + matrix / heads * tensor_.stride(0) +
                    matrix % heads * tensor_.stride(1),
            .starts = starts_.data() + first,
            .count = std::min(most, tensor_.size(2) - first),
            .length = tensor_.size(3)};
  }

 private:
  at::Tensor tensor_;
  std::vector<int64_t> starts_;
};

/// Each thread takes whole heads, and a block of their queries at a time, so that the scores never
/// leave its cache. The backward pass works them out again.
class BlockedAttention {
 public:
  BlockedAttention(const torch::autograd::variable_list& inputs, double scale)
      : queries_(inputs[0]),
        keys_(inputs[1]),
        values_(inputs[2]),
        scale_(static_cast<float>(scale)),
        matrices_(inputs[0].size(0) * inputs[0].size(1)),
        query_count_(inputs[0].size(2)),
        key_count_(inputs[1].size(2)),
        padded_((key_count_ + 7) / 8 * 8),
        width_(inputs[0].size(3)),
        score_rows_(row_starts(kBlock, padded_)),
        room_size_(
            std::ranges::max({products_.packed_size(width_, key_count_),
                              products_.packed_size(key_count_, width_), kBlock * padded_})) {}

  at::Tensor output() const {
    const HeadMatrices result = HeadMatrices::shaped_like(queries_.tensor());
    for_each_matrix(3, 0, [&](int64_t matrix, float* room) {
      float* const key_columns = room;
      float* const value_rows = room + room_size_;
      float* const shares = room + 2 * room_size_;
      products_.pack_columns(keys_.rows(matrix), key_columns);
      products_.pack_rows(values_.rows(matrix), value_rows);
      for (int64_t first = 0; first < query_count_; first += kBlock) {
        const int64_t count = find_shares(matrix, first, key_columns, shares);
        products_.multiply(as_left(shares, count), value_rows,
                           result.rows<float>(matrix, first, count), /*adds=*/false);
      }
    });
    return result.tensor();
  }

  torch::autograd::variable_list gradients(const at::Tensor& output_gradient) const {
    const HeadMatrices outer(output_gradient);
    const HeadMatrices of_queries = HeadMatrices::shaped_like(queries_.tensor());
    const HeadMatrices of_keys = HeadMatrices::shaped_like(keys_.tensor());
    const HeadMatrices of_values = HeadMatrices::shaped_like(values_.tensor());
    for_each_matrix(5, products_.scratch_size(width_), [&](int64_t matrix, float* room) {
      float* const key_columns = room;
      float* const key_rows = room + room_size_;
      float* const value_columns = room + 2 * room_size_;
      float* const shares = room + 3 * room_size_;
      float* const inner = room + 4 * room_size_;
      float* const scratch = room + 5 * room_size_;
      products_.pack_columns(keys_.rows(matrix), key_columns);
      products_.pack_rows(keys_.rows(matrix), key_rows);
      products_.pack_columns(values_.rows(matrix), value_columns);
      for (int64_t first = 0; first < query_count_; first += kBlock) {
        const int64_t count = find_shares(matrix, first, key_columns, shares);
        products_.multiply(outer.rows(matrix, first, count), value_columns, as_result(inner, count),
                           /*adds=*/false);
        for (int64_t row = 0; row < count; ++row) {
          avx2::back_through_softmax(shares + row * padded_, inner + row * padded_, padded_,
                                     scale_);
        }
        products_.multiply(as_left(inner, count), key_rows,
                           of_queries.rows<float>(matrix, first, count), /*adds=*/false);
        products_.multiply_transposed(as_left(inner, count), queries_.rows(matrix, first, count),
                                      of_keys.rows<float>(matrix), first > 0, scratch);
        products_.multiply_transposed(as_left(shares, count), outer.rows(matrix, first, count),
                                      of_values.rows<float>(matrix), first > 0, scratch);
      }
    });
    return {of_queries.tensor(), of_keys.tensor(), of_values.tensor(), {}};
  }

 private:
  static constexpr int64_t kBlock = 108;

  /// Each call gets that many rooms, and `more` floats.
  void for_each_matrix(int64_t rooms, int64_t more,
                       const std::function<void(int64_t matrix, float* room)>& work) const {
    const at::Tensor room = at::empty({part_count(), rooms * room_size_ + more});
    in_parts(matrices_, [&](int64_t part, int64_t first, int64_t end) {
      for (int64_t matrix = first; matrix < end; ++matrix) {
        work(matrix, data_of<float>(room) + part * room.size(1));
      }
    });
  }

  avx2::ScatteredRows<const float> as_left(const float* scores, int64_t count) const {
    return {.base = scores, .starts = score_rows_.data(), .count = count, .length = key_count_};
  }
  avx2::ScatteredRows<float> as_result(float* scores, int64_t count) const {
    return {.base = scores, .starts = score_rows_.data(), .count = count, .length = padded_};
  }

  /// Writes each key's share for a block of queries, and returns how many those are.
  int64_t find_shares(int64_t matrix, int64_t first, const float* key_columns,
                      float* shares) const {
    const auto queries = queries_.rows(matrix, first, kBlock);
    products_.multiply(queries, key_columns, as_result(shares, queries.count), /*adds=*/false);
    for (int64_t row = 0; row < queries.count; ++row) {
      avx2::apply_softmax(shares + row * padded_, key_count_, padded_, scale_);
    }
    return queries.count;
  }

  const avx2::Products& products_ = matrix_products();
  HeadMatrices queries_;
  HeadMatrices keys_;
  HeadMatrices values_;
  float scale_;
  int64_t matrices_;
  int64_t query_count_;
  int64_t key_count_;
  int64_t padded_;  ///< The length of a row of scores.
  int64_t width_;
  std::vector<int64_t> score_rows_;
  int64_t room_size_;
};

at::Tensor with_dense_rows(const at::Tensor& tensor) {
  return tensor.stride(-1) == 1 ? tensor : tensor.contiguous();
}

struct Attention : torch::autograd::Function<Attention> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& queries,
                            const at::Tensor& keys, const at::Tensor& values, double scale) {
    context->save_for_backward({queries, keys, values});
    context->saved_data["scale"] = scale;
    // Autograd would forbid writing to a view.
    return BlockedAttention({queries, keys, values}, scale).output().variable_data();
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    return BlockedAttention(context->get_saved_variables(), context->saved_data["scale"].toDouble())
        .gradients(with_dense_rows(gradients[0]));
  }
};

bool suits_own_attention(const at::Tensor& queries, const at::Tensor& keys,
                         const at::Tensor& values) {
  // With more, a block's scores no longer fit in the cache.
  constexpr int64_t kMostKeys = 1100;
  return can_multiply(queries) && can_multiply(keys) && can_multiply(values) &&
         queries.dim() == 4 && keys.dim() == 4 && keys.sizes() == values.sizes() &&
         keys.sizes().slice(0, 2) == queries.sizes().slice(0, 2) &&
         keys.size(3) == queries.size(3) && keys.size(2) <= kMostKeys;
}

}  // namespace

at::Tensor attention(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                     std::optional<double> scale) {
  if (!suits_own_attention(queries, keys, values) || scale.value_or(1) <= 0) {
    return at::scaled_dot_product_attention(queries, keys, values, {}, 0, false, scale);
  }
  return Attention::apply(with_dense_rows(queries), with_dense_rows(keys), with_dense_rows(values),
                          scale.value_or(1 / std::sqrt(static_cast<double>(queries.size(3)))));
}

}  // namespace cairn::kernels
